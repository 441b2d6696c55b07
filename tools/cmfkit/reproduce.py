"""`cmfkit reproduce`: Tables 2, 4 and 5 of the canal paper, on a user's data."""

from dataclasses import replace

import numpy as np

from cmf_common import ranks
from cmf_common.evaluation.scoring import Row
from cmf_common.tables import write_rows
from cmfkit.evaluate import evaluate_bundle
from cmfkit.recipes import EXPANSION, train_expansion, train_ian
from cmfkit.train import Training

# Each row's network, pre-training labels, training labels, and the IoU and Dice that the paper reports on Maxillo.
TABLE_2 = {
    1: ("Jaskari, small patches", "", "circle", 0.39, 0.56),
    2: ("Jaskari", "", "circle", 0.44, 0.61),
    3: ("PadUNet", "", "circle", 0.48, 0.64),
    4: ("Positional PadUNet", "", "circle", 0.48, 0.65),
    5: ("PadUNet", "", "dense", 0.58, 0.73),
    6: ("Positional PadUNet", "", "dense", 0.61, 0.75),
    7: ("Positional PadUNet", "circle", "dense", 0.63, 0.77),
    8: ("Positional PadUNet", "deep", "dense", 0.65, 0.79),
}
TABLE_5 = {6: (0.60, 0.75), 7: (0.62, 0.76), 8: (0.64, 0.78)}
# What a CPU can train in minutes. So few steps of the paper's SGD learn nothing, hence Adam.
SMALL = {
    "width": 4,
    "spacing_mm": 0.6,
    "crop": [84, 140, 180],
    "patch": 32,
    "epochs": 6,
    "steps_per_epoch": 100,
    "validation_patches": 24,
    "optimizer#_target_": "torch.optim.Adam",
    "learning_rate": 0.01,
    "sampler#canal_only": True,  # an empty cell has no weight in the loss, so none is drawn
    "augmentation#scales": [0.9, 1.1],
}
SMALL_ROWS = {1: {"patch": 16}}


def _scores(summary: list[Row], published: tuple[float, ...]) -> Row:
    both = {line["measure"]: line for line in summary if line["of"] == "both canals"}
    measured = {"iou": both["iou"]["mean"], "dice": both["dice"]["mean"], "dice_sd": both["dice"]["sd"]}
    return (
        measured
        | {"test_cases": both["dice"]["count"]}
        | dict(zip(["paper_iou", "paper_dice"], published, strict=False))
    )


def _row(training: Training, row: int, small: bool) -> list[Row]:
    settings = (SMALL | SMALL_ROWS.get(row, {}) if small else {}) | training.settings
    return train_ian(replace(training, paper=True, row=row, settings=settings), f"row{row}")


def tables_2_and_4(training: Training, rows: list[int], small: bool) -> None:
    """Both canals are scored as one mask, on the test cases, as in the paper."""
    summaries = {row: _row(training, row, small) for row in rows}
    table2 = [
        {"row": row}
        | dict(zip(["network", "pretraining", "training"], TABLE_2[row], strict=False))
        | _scores(summary, TABLE_2[row][3:])
        for row, summary in summaries.items()
    ]
    _write(training, "table2", table2)
    training = replace(training, paper=True, settings=(SMALL if small else {}) | training.settings)
    weights, table4 = {EXPANSION: train_expansion(training)}, []
    assert training.data
    for name, bundle, settings, published in (
        ("circle expansion", "circle_expansion", {"offset_mm": 0.0}, (0.38, 0.55)),
        ("circle expansion 1.2 mm lower", "circle_expansion", {"offset_mm": 1.2}, ()),
        ("deep expansion", EXPANSION, {}, (0.64, 0.78)),
    ):
        folder = training.output / "table4" / name.replace(" ", "_")
        summary = evaluate_bundle(bundle, training.data, folder, weights, training.settings | settings)
        table4.append({"method": name} | _scores(summary, published))
    if 6 in summaries:
        table4.append({"method": "no tracing: row 6"} | _scores(summaries[6], TABLE_2[6][3:]))
    _write(training, "table4", table4)


def table_5(training: Training, rows: list[int], small: bool) -> None:
    """Each split trains its own expansion, so that none of its test cases reaches any stage."""
    runs = [training.into(f"split{n}", settings=training.settings | {"table5_split": n}) for n in range(1, 7)]
    table5: list[Row] = []
    for row in rows:
        scores = [_scores(_row(run, row, small), ()) for run in runs]
        iou, dice = ([one[measure] for one in scores] for measure in ("iou", "dice"))
        spread = {"iou": np.mean(iou), "iou_sd": np.std(iou), "dice": np.mean(dice), "dice_sd": np.std(dice)}
        table5.append(
            {"row": row} | spread | dict(zip(["paper_iou", "paper_dice"], TABLE_5.get(row, ()), strict=False))
        )
    _write(training, "table5", table5)


def _write(training: Training, name: str, table: list[Row]) -> None:
    if not ranks.rank():
        path = training.output / f"{name}.csv"
        write_rows(table, list(dict.fromkeys(column for row in table for column in row)), path)
        print(f"{path}\n{path.read_text('utf-8')}")

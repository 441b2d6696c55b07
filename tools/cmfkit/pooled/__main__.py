"""Train several stages at once on simulated scans, for a set time: `python -m cmfkit.pooled bone:4 face:4 -o RUN`."""

import argparse
import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import torch

from cmf_common.errors import InputError, report_briefly
from cmf_common.training.engine import needs_loss_scaling
from cmfkit.bundles import STAGES
from cmfkit.pooled.learner import Learner
from cmfkit.pooled.painters import Painted, painting
from cmfkit.train import Training
from cmfkit.weight_files import weights_by_bundle

# The other stages have partial labels or a second channel, which `varied` does not carry.
BUNDLE_OF = {
    stage: bundle
    for bundle in ("skull_coarse_jsd", "tooth_landmarks", "ian_segmentation")
    for stage in STAGES[bundle]
    if stage != "segmentation"
}


def learn(by_painter: Sequence[Learner], seconds: float) -> None:
    """The clock starts when every learner has taken its first step."""
    learners, stop = list(dict.fromkeys(by_painter)), Event()

    def deliver(stream: Iterator[tuple[int, Painted]]) -> None:
        while not stop.is_set():
            painter, painted = next(stream)
            by_painter[painter].arrived.append(painted)

    with ThreadPoolExecutor(1) as thread:
        delivery = thread.submit(deliver, painting([learner.source for learner in by_painter]))
        start, share = time.monotonic(), 0.0
        try:
            while share < 1 and not delivery.done():
                if not sum(learner.step(share) for learner in learners):
                    time.sleep(0.0005)
                start = start if all(learner.steps for learner in learners) else time.monotonic()
                share = (time.monotonic() - start) / seconds
        finally:
            stop.set()
        delivery.result()
    for learner in learners:
        learner.finish()


def _stage_with_cores(text: str) -> tuple[str, int]:
    stage, _, cores = text.partition(":")
    if stage not in BUNDLE_OF or not (cores or "1").isdecimal() or int(cores or 1) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not STAGE or STAGE:CORES, of {', '.join(BUNDLE_OF)}")
    return stage, int(cores or 1)


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m cmfkit.pooled", description=__doc__)
    parser.add_argument("stages", nargs="+", type=_stage_with_cores, metavar="STAGE:CORES", help="cores that paint")
    parser.add_argument("-o", "--output", required=True, type=Path)
    parser.add_argument("--seconds", default=600, type=float)
    parser.add_argument("--batch-size", default=16, type=int)
    parser.add_argument("--pool-size", default=4096, type=int, help="patches that each stage keeps, 1 MB each")
    parser.add_argument("--weights", action="append", default=[], type=Path)
    parser.add_argument("--from-scratch", action="store_true", help="these stages; a bundle's others stay as they are")
    parser.add_argument("--fold", action="store_true")
    parser.add_argument("--seed", default=0, type=int)
    given = parser.parse_args(words)
    if min(given.seconds, given.batch_size, given.pool_size) <= 0:
        raise InputError("--seconds, --batch-size and --pool-size must be above zero")
    if given.output.exists():
        raise InputError(f"{given.output}: exists, and pooled training does not resume; give another output folder")
    if torch.cuda.is_available() and needs_loss_scaling(torch.device("cuda")):
        raise InputError("pooled training needs a GPU with bfloat16; on this one use `cmfkit train`")
    training = Training(given.output, None, {"seed": given.seed}, weights=weights_by_bundle(given.weights))
    by_painter: list[Learner] = []
    for stage, cores in dict(given.stages).items():
        bundle = BUNDLE_OF[stage]
        config = training.into(bundle, fold=given.fold).workflow(bundle, stage, painted_on="cpu").parser
        by_painter += [Learner(config, given.batch_size, given.pool_size, given.from_scratch)] * cores
    torch.set_flush_denormal(True)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        learn(by_painter, given.seconds)


if __name__ == "__main__":
    report_briefly()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("cmfkit").setLevel(logging.INFO)
    main()

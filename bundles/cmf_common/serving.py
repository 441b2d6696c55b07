"""A bundle inside MONAI Label, which takes a config's `pre_transforms` and `post_transforms` over its own steps.

MONAI Label loads weights loosely, and restores a result only by resizing it. So the bundle's runner does all the work
here, as on the command line, and MONAI Label is handed a mask that is already on the scan's grid.
"""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from cmf_common.cases import Case, Job
from cmf_common.chances import BONES, coarse_file, read_coarse
from cmf_common.configs import runner_at
from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.landmarks import Landmark, Status, in_order
from cmf_common.readers.archives import unzipped
from cmf_common.readers.nifti import SWAP_RAS_AND_LPS
from cmf_common.runner import Data, Runner
from cmf_common.scans import read_volume
from cmf_common.structures import combined
from cmf_common.tubes import draw_tube
from cmf_common.volume import Volume

_ONE_AT_A_TIME = threading.Lock()  # a request uses every core and about 1 GB


@dataclass
class Serve:
    """Runs the bundles in `roots`. The request's `label` upload is what it `takes`: a "tracing" or a "coarse" result.

    The `answer` is "bones", "canal", both "combined", or the "landmarks" as balls.
    """

    roots: list[str]
    answer: str
    takes: str = ""
    optional: bool = False

    def __call__(self, request: Data) -> Data:
        from fastapi import HTTPException

        try:
            with _ONE_AT_A_TIME, self._case(request) as case:
                for runner in self._runners(request):
                    runner.process(case)
                return request | self._answer(case)
        except InputError as error:
            raise HTTPException(400, str(error)) from error

    def _runners(self, request: Data) -> Iterator[Runner]:
        name = request.get("model_filename", "model.pt")
        for root in map(Path, self.roots):
            weights = root / "models" / Path(min(name, key=len) if isinstance(name, list) else name).name
            yield _runner(root, weights, weights.exists() and weights.stat().st_mtime_ns, request["device"])

    @contextmanager
    def _case(self, request: Data) -> Iterator[Case]:
        image, upload = Path(request["image"]), Path(request["label"]) if request.get("label") else None
        if self.takes and not upload and not self.optional:
            wanted = {"tracing": "a tracing", "coarse": "skull_coarse_jsd's mask, or a zip of its result folder"}
            raise InputError(f"this model needs {wanted[self.takes]}: upload it as the request's `label`")
        if upload and self.takes == "coarse" and upload.suffix == ".zip":
            with unzipped(upload) as folder:
                case = Case(Job(image, next(folder.rglob("summary.json"), folder / "none").parent))
                if not read_coarse(case):
                    raise InputError(f"{folder}: holds no result of skull_coarse_jsd")
                yield case
            return
        with tempfile.TemporaryDirectory() as empty:
            case = Case(Job(image, Path(empty), (upload,) if upload and self.takes == "tracing" else ()))
            if upload and self.takes == "coarse":
                _take_coarse(case, upload, request.get("landmarks", {}))
            yield case

    def _answer(self, case: Case) -> Data:
        bones, canal = (case.results.volume(f"{name}.nii.gz") or Volume.empty(case.grid) for name in ("bones", "canal"))
        masks = {"bones": lambda: bones, "canal": lambda: canal, "combined": lambda: combined(bones, canal)}
        mask = masks.get(self.answer, lambda: _balls(case))()
        result = {key: value for key, value in case.results.summary.items() if key in ("bones", "canal")}
        if landmarks := case.results.landmarks():
            result["landmarks"] = {name: asdict(point) for name, point in in_order(landmarks)}
        return {
            "image": torch.empty(0),
            "mask": mask.voxels[None],
            "pred_meta_dict": {"affine": SWAP_RAS_AND_LPS @ mask.grid.affine},
            "result": result,
        }


class Answer:
    """Puts the mask where MONAI Label's writer looks, after its own pass has left an empty `pred` there."""

    def __call__(self, data: Data) -> Data:
        return data | {"pred": data["mask"][0]}


@lru_cache(maxsize=12)
def _runner(root: Path, weights: Path, modified: int, device: str) -> Runner:
    return runner_at(root, weights, {"device": device})


def _take_coarse(case: Case, path: Path, landmarks: dict) -> None:
    """A mask of the bones, and the landmarks that came with it, stand for the coarse result."""
    mask = read_volume(path)
    if not mask.grid.matches(case.grid) or not 0 < mask.voxels.max() <= 4:
        raise InputError(f"{path}: expected 1 for midface and 2 for mandible, on the scan's own grid")
    bones, grid = Volume(np.minimum(mask.voxels, 2).astype(np.uint8), case.grid), Grid.anchored(case.grid.box, 2.0, 16)
    for label, name in BONES.items():
        chance = Volume(bones.mask(label).voxels * np.uint8(255), case.grid).binned_toward(2.0).resampled(grid)
        case.results.put_volume(coarse_file(label), chance)
        absent = not chance.voxels.any()
        case.results.report("bones", name, ["it is not in the uploaded mask"] * absent, absent)
    case.results.put_volume("bones.nii.gz", bones)
    try:
        placed = {name: one for name, one in landmarks.items() if one["position_mm"]}
        case.results.put_landmarks(
            {
                name: Landmark.at(np.reshape(one["position_mm"], 3), one["confidence"], Status(one["status"]))
                for name, one in placed.items()
            }
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"the request's `landmarks` are not as skull_coarse_jsd gave them ({error!r})") from error


def _balls(case: Case) -> Volume:
    """1 at each found landmark and 2 at each uncertain one, since a viewer's button shows nothing but a mask."""
    balls = Volume.empty(case.grid)
    for point in (case.results.landmarks() or {}).values():
        if point.position_mm:
            draw_tube(balls, np.array([point.position_mm] * 2), 0.8, 1 if point.status == Status.FOUND else 2)
    return balls

"""Which of a network's landmarks are kept, and which can be trusted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cmf_common.field import FieldOfView
from cmf_common.landmarks import GROUPS, NAMES, Landmark, Landmarks, paired
from cmf_common.results import sha256
from cmf_common.runner import Data
from cmf_common.shape_model import ShapeModel

# Each pair's first lies above its second on any face. The lips are closer together than the shape model can tell.
_LIP_ORDER = (("Ls'", "StmL'"), ("Cph'-L", "StmL'"), ("Cph'-R", "StmL'"), ("StmU'", "Li'"))


@dataclass
class CheckLandmarks:
    """A landmark outside the field, or over `gross_mm` from where the others put it, or on the wrong lip, is absent.

    So is one within `rim_mm` of the field's edge with a confidence under `rim_above`: most of those lie beyond it.
    It stays `found` only within `fits_mm` of that place, `edge_mm` inside the field, and if its name or group is
    `trusted`: the others were often wrong on a person left out of training, however sure the network was.
    """

    shape_model: str = field(repr=False)
    noise_mm: float
    gross_mm: float
    fits_mm: float
    edge_mm: float
    trusted: Sequence[str]
    rim_mm: float = 0.0
    rim_above: float = 0.0
    shape_sha256: str = field(init=False)

    def __post_init__(self) -> None:
        self.shape, self.shape_sha256 = ShapeModel.read(self.shape_model), sha256(Path(self.shape_model))
        self.doubted = set(NAMES) - {name for word in self.trusted for name in GROUPS.get(word) or paired(word)}

    def __call__(self, data: Data) -> Data:
        return data | {"landmarks": self.checked(data["landmarks"], data["case"].field)}

    def checked(self, landmarks: Landmarks, view: FieldOfView) -> Landmarks:
        placed_mm = {name: np.array(one.position_mm) for name, one in landmarks.items() if one.position_mm}
        depths_mm = {name: float(view.depth_mm(at)) for name, at in placed_mm.items()}
        inside_mm = {
            name: at
            for name, at in placed_mm.items()
            if depths_mm[name] > self.rim_mm * (landmarks[name].confidence < self.rim_above)
        }
        misfits_mm, checked = self.shape.misfits_mm(inside_mm, self.noise_mm, self.gross_mm), dict(landmarks)
        for name in placed_mm:
            # With too few others a standard landmark is unconfirmed; a user's own is left to the network.
            misfit_mm = misfits_mm.get(name, self.gross_mm * (name in self.shape.names))
            if name not in inside_mm or misfit_mm > self.gross_mm:
                checked[name] = Landmark()
            elif misfit_mm > self.fits_mm or depths_mm[name] < self.edge_mm or name in self.doubted:
                checked[name] = landmarks[name].doubted()
        return checked | dict.fromkeys(_on_the_wrong_lip(checked), Landmark())


def _on_the_wrong_lip(landmarks: Landmarks) -> Iterator[str]:
    """The less confident of each two points that are in the wrong order."""
    for pair in _LIP_ORDER:
        upper_mm, lower_mm = (landmarks.get(name, Landmark()).position_mm for name in pair)
        if upper_mm and lower_mm and upper_mm[2] < lower_mm[2] - 1:
            yield min(pair, key=lambda name: landmarks[name].confidence)

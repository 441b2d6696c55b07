"""Circle expansion: a tube of fixed diameter around each traced line."""

from dataclasses import dataclass

import numpy as np

from cmf_common.errors import InputError
from cmf_common.runner import Data
from cmf_common.sides import Side
from cmf_common.tracings import centreline_file
from cmf_common.tubes import arc_lengths_mm, draw_tube
from cmf_common.volume import Volume


@dataclass
class ReadTracing:
    """Puts the ordered lines of each traced side in `lines_mm`."""

    def __call__(self, data: Data) -> Data:
        return data | {"lines_mm": data["case"].tracing}


@dataclass
class DrawTubes:
    """The tube's axis lies `offset_mm` below the line, for tracings of the canal's roof. Its ends are rounded."""

    diameter_mm: float
    offset_mm: float

    def __call__(self, data: Data) -> Data:
        if not (isinstance(self.diameter_mm, int | float) and 0 < self.diameter_mm <= 10):
            raise InputError(f"diameter_mm is {self.diameter_mm!r}; expected a number above 0 and at most 10")
        if not (isinstance(self.offset_mm, int | float) and abs(self.offset_mm) <= 5):
            raise InputError(f"offset_mm is {self.offset_mm!r}; expected a number from -5 to 5")
        labels = Volume.empty(data["case"].grid)
        for side, line_mm in data["lines_mm"].items():
            draw_tube(labels, line_mm - np.array([0, 0, self.offset_mm]), self.diameter_mm / 2, side)
        return data | {"pred": labels}


@dataclass
class StoreTubes:
    def __call__(self, data: Data) -> Data:
        results, lines_mm = data["case"].results, data["lines_mm"]
        results.put_volume("canal.nii.gz", data["pred"])
        for side in Side:
            results.drop_file(centreline_file(side))
            if side in lines_mm:
                results.report("canal", side.name.lower(), [], length_mm=round(arc_lengths_mm(lines_mm[side])[-1], 1))
            else:
                results.report("canal", side.name.lower(), ["this side was not traced"], absent=True)
        return data

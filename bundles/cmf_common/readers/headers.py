"""What every format's header must satisfy before any voxel is read."""

import math
from collections.abc import Sequence

from cmf_common.errors import InputError

MOST_VOXELS, LONGEST_SIDE = 2_000_000_000, 8192


def require_volume(path: object, shape: Sequence[int], grey: bool = True) -> None:
    """Further axes of length 1 are no obstacle."""
    size = "x".join(map(str, shape))
    if not grey:
        raise InputError(f"{path}: a colour or layered image of size {size}; expected one 3D volume of grey values")
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise InputError(f"{path}: a flat image of size {size}; expected one 3D volume")
    if set(shape[3:]) - {1}:
        raise InputError(f"{path}: a time series of size {size}; expected one 3D volume")
    if math.prod(map(int, shape)) > MOST_VOXELS or max(shape) > LONGEST_SIDE:
        raise InputError(f"{path}: {size} voxels; the limits are {MOST_VOXELS:,} in all and {LONGEST_SIDE} a side")

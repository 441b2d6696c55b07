"""How far one mask is from another."""

import math

import numpy as np
import torch
from monai.metrics import compute_confusion_matrix_metric, get_mask_edges
from scipy.spatial import KDTree

from cmf_common.tubes import long_axis, means_by_key
from cmf_common.volume import Volume, occupied_window

SURFACE_TOLERANCE_MM = 1.0
_OVERLAPS = {"dice": "f1 score", "iou": "threat score", "sensitivity": "sensitivity", "ppv": "precision"}
MEASURES = [*_OVERLAPS, "hd95_mm", "surface_dice", "centreline_mm", "centreline_worst_mm"]


def compare(found: Volume, true: Volume, tube: bool = False) -> dict[str, float]:
    """Two masks on one grid, not both empty. If one is, overlaps are 0 and distances infinite."""
    window = occupied_window(found.voxels | true.voxels)
    found, true = found.cropped(window), true.cropped(window)
    hits, claimed, wanted = (np.count_nonzero(mask) for mask in (found.voxels & true.voxels, found.voxels, true.voxels))
    counts = torch.tensor([hits, claimed - hits, 0, wanted - hits], dtype=torch.float64)
    measures = {
        name: float(compute_confusion_matrix_metric(its, counts).nan_to_num()) for name, its in _OVERLAPS.items()
    }
    if not claimed or not wanted:
        return measures | {"hd95_mm": math.inf, "surface_dice": 0.0} | dict.fromkeys(MEASURES[-2:] * tube, math.inf)
    return measures | _surface_measures(found, true) | (_centreline_measures(found, true) if tube else {})


def _gaps_mm(first_mm: np.ndarray, second_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = (KDTree(points_mm, leafsize=64, balanced_tree=False) for points_mm in (first_mm, second_mm))
    return second.query(first_mm, workers=-1)[0], first.query(second_mm, workers=-1)[0]


def _surface_measures(found: Volume, true: Volume) -> dict[str, float]:
    """As MONAI defines them, from its edges. A tree replaces its distance transforms, which take a minute a skull."""
    edges = get_mask_edges(*(torch.from_numpy(np.ascontiguousarray(mask.voxels)) for mask in (found, true)), crop=False)
    gaps_mm = _gaps_mm(*(Volume(np.asarray(edge), true.grid).points_mm() for edge in edges))
    return {
        "hd95_mm": max(float(np.percentile(one_way, 95)) for one_way in gaps_mm),
        "surface_dice": float((np.concatenate(gaps_mm) <= SURFACE_TOLERANCE_MM + 1e-6).mean()),
    }


def _centreline_measures(found: Volume, true: Volume) -> dict[str, float]:
    """A centreline is the centroid of each thin slab across the true canal's long axis. Gaps run both ways."""
    true_mm, slab_mm = true.points_mm(), float(true.grid.spacing_mm.max())
    axis = long_axis(true_mm)
    gaps_mm = np.concatenate(
        _gaps_mm(
            *(means_by_key(at, np.round((at - true_mm[0]) @ axis / slab_mm)) for at in (found.points_mm(), true_mm))
        )
    )
    return {"centreline_mm": float(gaps_mm.mean()), "centreline_worst_mm": float(gaps_mm.max())}

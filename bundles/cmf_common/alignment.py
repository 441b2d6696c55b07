"""Least-squares alignment of two sets of corresponding points."""

import numpy as np
from scipy.spatial.transform import Rotation


def fit_similarity(source_mm: np.ndarray, target_mm: np.ndarray, scale: bool = True) -> np.ndarray:
    """The 4x4 turn, shift and uniform scale from source to target. It never mirrors; NaN pairs are skipped."""
    known = np.isfinite(source_mm + target_mm).all(axis=1)
    source, target = source_mm[known], target_mm[known]
    source_arms, target_arms = source - source.mean(axis=0), target - target.mean(axis=0)
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.align_vectors(target_arms, source_arms)[0].as_matrix()
    if scale:
        matrix[:3, :3] *= np.linalg.norm(target_arms) / np.linalg.norm(source_arms)
    matrix[:3, 3] = target.mean(axis=0) - matrix[:3, :3] @ source.mean(axis=0)
    return matrix

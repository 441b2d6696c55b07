"""A simulated example as a whole scan, and as a training folder."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.landmark_files import write_landmarks
from cmf_common.landmarks import Landmark, Status
from cmf_common.markups import write_curves
from cmf_common.scans import write_nifti
from cmf_common.tracings import lines_through
from cmf_common.volume import Volume
from cmfkit.simulator.examples import Population, SimulatedExample

MOST_VOXELS = 250_000_000


def volumes_of(example: SimulatedExample, grid: Grid, grey_step: int = 1) -> dict[str, Volume]:
    """`scan` in Hounsfield units, and the true `bones` and `canal`."""
    view = example.render(grid)
    tensors = {
        "scan": view.image.div_(grey_step).round_().mul_(grey_step).clamp_(-2000, 30000).to(torch.int16),
        "bones": view.bones,
        "canal": view.canal,
    }
    return {name: Volume(tensor.cpu().numpy(), grid) for name, tensor in tensors.items()}


def export_case(population: Population, seed: int, spacing_mm: float, grey_step: int, folder: Path) -> None:
    if folder.exists():
        raise InputError(f"{folder}: exists already; choose another output folder or seed")
    if seed < 0 or spacing_mm > 5:
        raise InputError(f"seed {seed}, spacing {spacing_mm} mm: expected a seed from 0 and a spacing of at most 5 mm")
    example = population[seed]
    grid = Grid.covering(example.field, spacing_mm)
    if np.prod(grid.shape, dtype=float) > MOST_VOXELS:
        raise InputError(f"a scan of {grid.shape} voxels is too large; choose a coarser spacing or a smaller field")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        draft = Path(scratch) / "case"
        draft.mkdir()
        for name, volume in volumes_of(example, grid, grey_step).items():
            write_nifti(volume, draft / f"{name}.nii.gz")
        if _readable(lines_mm := example.tracings_mm()):
            write_curves(lines_mm, draft / "tracing.mrk.json")
        landmarks = {
            name: Landmark.at(point_mm, 1, Status.FOUND) if np.isfinite(point_mm[0]) else Landmark()
            for name, point_mm in example.landmarks.items()
        }
        write_landmarks(landmarks, draft / "landmarks.csv")
        draft.rename(folder)


def _readable(lines_mm: list[np.ndarray]) -> bool:
    """What a small field holds of a tracing can be too short to show its side."""
    try:
        return bool(lines_mm and lines_through(np.vstack(lines_mm), []))
    except InputError:
        return False

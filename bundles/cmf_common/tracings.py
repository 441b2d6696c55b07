"""A tracing, from any of its formats, as one ordered line a side."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from cmf_common.errors import InputError
from cmf_common.grid import Grid
from cmf_common.markups import read_points
from cmf_common.scans import VOLUME_SUFFIXES, case_name, read_volume
from cmf_common.sides import Side, side_by_course
from cmf_common.tubes import arc_lengths_mm, evenly, means_by_key

TRACING_SUFFIXES = (".json", ".fcsv", ".csv", *VOLUME_SUFFIXES)
CENTRELINES = "centrelines"
LONGEST_GAP_MM = 35.0
_MOST_CELLS = 4000  # of 1 mm: two fully labelled canals take about 1500


def centreline_file(side: Side) -> str:
    """Where a case's results hold this canal's centreline, which is a tracing too."""
    return f"{CENTRELINES}/canal_{side.name.lower()}.mrk.json"


def read_tracing(paths: Sequence[Path], grid: Grid) -> dict[Side, np.ndarray]:
    """Each traced side's line, (n, 3) from front to back. Neither the order of the points nor their grouping counts."""
    return lines_through(np.vstack([_read(path, grid) for path in paths]), paths)


def lines_through(points_mm: np.ndarray, paths: Sequence[Path]) -> dict[Side, np.ndarray]:
    """`read_tracing` for points that have been read from `paths`."""
    where = " and ".join(map(str, paths))
    lines = [_ordered(group, where) for group in _split_sides(_thinned(points_mm, where), where)]
    if len(lines) == 2:
        right, left = sorted(lines, key=lambda line: line[:, 0].mean())
        return {Side.LEFT: left, Side.RIGHT: right}
    return {_lone_side(lines[0], paths, where): lines[0]}


def centreline_of(points_mm: np.ndarray, where: str) -> np.ndarray:
    """The smooth line, from front to back, through the middle of one canal's voxels."""
    return _ordered(_thinned(points_mm, where), where)


def _read(path: Path, grid: Grid) -> np.ndarray:
    if not path.is_file() or not path.name.lower().endswith(TRACING_SUFFIXES):
        raise InputError(f"{path}: no such tracing; expected a .mrk.json, .fcsv, CSV, NIfTI, NRRD or MHA file")
    if path.name.lower().endswith(VOLUME_SUFFIXES):
        mask = read_volume(path)
        if np.count_nonzero(mask.voxels) * mask.grid.voxel_mm3 > 20_000:
            raise InputError(f"{path}: over 20 ml of it is marked; expected a thin tracing on a background of 0")
        points_mm = mask.points_mm()
    else:
        points_mm = read_points(path)
    if not len(points_mm):
        raise InputError(f"{path}: the tracing is empty")
    if (outside := ~grid.contains(points_mm)).any():
        raise InputError(
            f"{path}: {outside.sum()} of {len(points_mm)} points lie outside the scan, such as LPS "
            f"{points_mm[outside][0].round(1).tolist()}; was it traced on another scan?"
        )
    return points_mm


def _thinned(points_mm: np.ndarray, where: str) -> np.ndarray:
    cells_mm = means_by_key(points_mm, np.floor(points_mm))
    if len(cells_mm) > _MOST_CELLS:
        raise InputError(f"{where}: {len(points_mm)} points are too many for a tracing of two canals")
    return cells_mm


def _split_sides(points_mm: np.ndarray, where: str) -> list[np.ndarray]:
    """Join each point to its neighbours, but never by a long step that is mostly sideways: no canal takes one."""
    tree = csgraph.minimum_spanning_tree(cdist(points_mm * [3, 1, 1], points_mm * [3, 1, 1])).tocoo()
    steps_mm = np.abs(points_mm[tree.row] - points_mm[tree.col])
    tree.data[(steps_mm[:, 0] > 16) & (steps_mm[:, 0] > np.hypot(steps_mm[:, 1], steps_mm[:, 2]))] = 0
    tree.eliminate_zeros()
    count, groups = csgraph.connected_components(tree, directed=False)
    if count > 2:
        raise InputError(f"{where}: the points form {count} separate groups; expected one a side")
    return [points_mm[groups == group] for group in range(count)]


def _ordered(points_mm: np.ndarray, where: str) -> np.ndarray:
    """A smooth line through the points, in the order of their distance along the tracing from its back end."""
    gaps_mm = cdist(points_mm, points_mm)
    links = csgraph.minimum_spanning_tree(gaps_mm).toarray()
    if links.max() > LONGEST_GAP_MM:
        start, end = points_mm[list(np.unravel_index(links.argmax(), links.shape))].round(1).tolist()
        raise InputError(f"{where}: a gap of {links.max():.0f} mm between LPS {start} and {end}; add or remove points")
    links = np.maximum(links, gaps_mm * (gaps_mm < 1.8))
    back = csgraph.dijkstra(links, directed=False, indices=points_mm[:, 1].argmin()).argmax()
    knots_mm = means_by_key(points_mm, np.ceil(csgraph.dijkstra(links, directed=False, indices=back)))[::-1]
    if len(knots_mm) < 2:
        raise InputError(f"{where}: a lone point at LPS {knots_mm[0].round(1).tolist()}; a side needs at least two")
    if np.median(np.diff(arc_lengths_mm(knots_mm))) < 1.5:  # voxels, whose staircase is no part of the course
        knots_mm[1:-1] = (knots_mm[:-2] + 2 * knots_mm[1:-1] + knots_mm[2:]) / 4
    front_mm = knots_mm[:, 1].min()
    if np.ptp(knots_mm[:, 0]) > 45 and min(knots_mm[[0, -1], 1]) - front_mm > 12:
        raise InputError(f"{where}: one line runs round the chin from side to side; trace each canal apart")
    # Knots added in long gaps keep the spline from swinging wide there.
    knots_mm = np.vstack([knots_mm[:1], *(evenly(knots_mm[n : n + 2], 15)[1:] for n in range(len(knots_mm) - 1))])
    arc_mm = arc_lengths_mm(knots_mm)
    return CubicSpline(arc_mm, knots_mm, bc_type="natural")(np.linspace(0, arc_mm[-1], int(arc_mm[-1] / 0.5) + 2))


def _lone_side(line_mm: np.ndarray, paths: Sequence[Path], where: str) -> Side:
    words = {word for path in paths for word in re.findall("[a-z]+", case_name(path).lower())}
    sides = {side for side in Side if side.name.lower() in words} | {side_by_course(line_mm)} - {None}
    if len(sides) > 1:
        raise InputError(f"{where}: one line is traced, and the file's name and the line's course disagree on its side")
    if not sides:
        raise InputError(
            f"{where}: one line is traced, and its course does not show its side; put left or right in the file's name"
        )
    return sides.pop()  # type: ignore[return-value]

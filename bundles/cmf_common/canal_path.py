"""One unbroken canal from a network's probabilities."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric

from cmf_common.cases import Case
from cmf_common.chances import HALF, labels_on, pieces, volume_ml
from cmf_common.field import FieldOfView
from cmf_common.grid import Box
from cmf_common.landmarks import Status
from cmf_common.markups import write_curves
from cmf_common.sides import Side
from cmf_common.tracings import centreline_file
from cmf_common.tubes import arc_lengths_mm, draw_tube, evenly, long_axis, runs
from cmf_common.volume import Volume, occupied_window

# Each reason to doubt a canal, and the points of its line that it holds for; True is all of them.
type Doubts = dict[str, np.ndarray | bool]
_EDGE_MM = 2.5
_DOUBT_SPREADS_MM = 4.0
_END_MM = (2.5, 5.0)  # from an end, between which its gain fades
_PAST_BONE_MM = 4.0  # the funnel behind the lingula is canal, though the bone is open there
_BRIDGE_MM_PER_MM3 = 0.4  # a piece earns a bridge of about twice its own length, so that a speck earns none


@dataclass(frozen=True)
class CanalPath:
    chance: Volume  # bytes, and zero away from the path
    line_mm: np.ndarray
    evidence: np.ndarray  # the network's probability at each point of the line
    bridged_mm: list[np.ndarray]  # stretches of the line where the network saw no canal
    loose_mm: np.ndarray  # those ends beyond which it saw more

    @property
    def length_mm(self) -> float:
        return float(arc_lengths_mm(self.line_mm)[-1])

    def cut_by(self, field: FieldOfView) -> np.ndarray:
        """For the front and the back end, whether it is at the field's edge."""
        return field.depth_mm(self.line_mm[[0, -1]]) < _EDGE_MM

    def near(self, points_mm: np.ndarray, within_mm: float) -> np.ndarray:
        """Which points of the line have one of `points_mm` that close."""
        return KDTree(points_mm.reshape(-1, 3)).query(self.line_mm)[0] <= within_mm

    def doubts(self) -> Doubts:
        bridged_mm = sum(arc_lengths_mm(stretch)[-1] for stretch in self.bridged_mm)
        where = bridged_mm > 2 and self.near(np.vstack(self.bridged_mm), 0)
        return {
            f"{bridged_mm:.0f} mm of it is bridged without evidence": where,
            "it may go on beyond where it is drawn to end": self.near(self.loose_mm, 0),
        }


@dataclass
class PathFinder:
    """Joins the pieces that the network saw by the cheapest path, and drops whatever lies off that path.

    Pieces reach as far as `faint_above`; any stretch of the path under `seen_above` counts as bridged.
    The path cuts the corner of a loop in front of the mental foramen, so `widest_radius_mm` is over any canal's.
    A network blurs a canal's round ends, which would come out short, so probabilities there count `end_gain` times.
    """

    faint_above: float
    seen_above: float
    smallest_piece_mm3: float
    longest_bridge_mm: float
    core_radius_mm: float
    widest_radius_mm: float
    end_gain: float = 1.0

    def __call__(
        self, chance: Volume, allowed: np.ndarray, foramen_mm: np.ndarray | None = None, bones: Volume | None = None
    ) -> CanalPath | None:
        """`chance` holds probabilities from 0 to 1, and the path stays within `allowed`.

        It starts at the mental foramen, if given and within a bridge's reach, so it cannot run on toward the chin.
        It ends soon after it last leaves the mandible of `bones`, so it cannot follow the nerve on up the ramus.
        """
        chain_mm = self._chain(Volume((chance.voxels > self.faint_above) & allowed, chance.grid))
        if chain_mm is None:
            return None
        ends_mm = _ends(chain_mm, chance)
        if foramen_mm is not None and KDTree(chain_mm).query(foramen_mm)[0] < self.longest_bridge_mm:
            ends_mm[0] = _likeliest_near(foramen_mm, chance, allowed, ends_mm[0])
        window = chance.grid.window(Box.around(np.vstack([chain_mm, ends_mm])).grown(5))
        seen = Volume(chance.voxels[window] > self.seen_above, chance.grid.cropped(window))
        chance = Volume(chance.voxels[window] * allowed[window], seen.grid)
        path_ijk = _cheapest_path(chance, allowed[window], ends_mm)
        if path_ijk is None:
            return None
        if bones:
            path_ijk = path_ijk[: _count_to_exit(chance.grid.to_world(path_ijk), bones)]
        line_mm = ndimage.gaussian_filter1d(chance.grid.to_world(path_ijk), 2, axis=0, mode="nearest")
        evidence = chance.voxels[tuple(path_ijk.T)]
        bridged = [line_mm[run] for run in runs(evidence <= self.seen_above)]
        kept = self._around(chance, line_mm)
        loose_mm = line_mm[[end for end in (0, -1) if _goes_on(seen, kept, line_mm[end])]]
        return CanalPath(kept, line_mm, evidence, [line for line in bridged if len(line) > 1], loose_mm)

    def _chain(self, seen: Volume) -> np.ndarray | None:
        """The positions in the largest piece, and in each other piece that a bridge can reach from those taken."""
        seen = seen.trimmed()
        numbers, sizes = pieces(seen.voxels)
        large = [
            number for number in np.argsort(-sizes) if sizes[number] * seen.grid.voxel_mm3 >= self.smallest_piece_mm3
        ]
        if not large:
            return None
        taken, *others = (np.argwhere(numbers == number) for number in large)
        while others:
            gaps_mm = np.array([KDTree(taken).query(other)[0].min() for other in others]) * seen.grid.spacing_mm[0]
            earned_mm = np.array(list(map(len, others))) * seen.grid.voxel_mm3 * _BRIDGE_MM_PER_MM3
            gaps_mm[gaps_mm > np.minimum(earned_mm, self.longest_bridge_mm)] = np.inf
            if np.isinf(gaps_mm.min()):
                break
            taken = np.vstack([taken, others.pop(int(gaps_mm.argmin()))])
        return seen.grid.to_world(taken)

    def _around(self, chance: Volume, line_mm: np.ndarray) -> Volume:
        core, values = Volume.empty(chance.grid), (chance.voxels * 255).astype(np.uint8)
        inner_mm = line_mm[2:-2] if len(line_mm) > 5 else line_mm  # so that the core's round ends do not overshoot
        draw_tube(core, inner_mm, self.core_radius_mm)
        some = np.nonzero(values)
        some_mm = chance.grid.to_world(np.transpose(some))
        gains = np.interp(KDTree(line_mm[[0, -1]]).query(some_mm)[0], _END_MM, [self.end_gain, 1])
        near = KDTree(evenly(line_mm, 0.1)).query(some_mm)[0] < self.widest_radius_mm
        values[some] = (values[some] * gains * near).clip(max=255)
        np.maximum(values, core.voxels * 255, out=values)
        numbers, sizes = pieces(values > HALF)
        values[(numbers != sizes.argmax()) & (numbers > 0)] = 0
        return Volume(values, chance.grid)


def _ends(chain_mm: np.ndarray, chance: Volume) -> np.ndarray:
    """The chain's two tips, front first. They are found along the chain, which turns back at the mental foramen."""
    along_mm = chain_mm @ long_axis(chain_mm)
    return np.array(
        [_tip(chain_mm[way > way.max() - 12], way[way > way.max() - 12], chance) for way in (-along_mm, along_mm)]
    )


def _tip(points_mm: np.ndarray, outward_mm: np.ndarray, chance: Volume) -> np.ndarray:
    """The likeliest point in the last millimetre of the piece that reaches farthest out, measured inside that piece."""
    grid = chance.grid.cropped(chance.grid.window(Box.around(points_mm)))
    ijk, cost = tuple(grid.to_index(points_mm).round().astype(int).T), np.full(grid.shape, -1.0)
    cost[ijk] = 1
    numbers = pieces(cost > 0)[0][ijk]
    innermost = np.where(numbers == numbers[outward_mm.argmax()], outward_mm, np.inf).argmin()
    steps = MCP_Geometric(cost).find_costs([np.transpose(ijk)[innermost]])[0][ijk]
    cap_mm = points_mm[np.isfinite(steps) & (steps > steps[np.isfinite(steps)].max() - 1.5 / grid.spacing_mm[0])]
    return cap_mm[(np.linalg.norm(cap_mm - cap_mm.mean(axis=0), axis=1) - 3 * chance.at(cap_mm)).argmin()]


def _count_to_exit(line_mm: np.ndarray, bones: Volume) -> int:
    arc_mm, inside = arc_lengths_mm(line_mm), bones.nearest(line_mm) == 2
    return int((arc_mm <= arc_mm[inside][-1] + _PAST_BONE_MM).sum()) if inside.any() else len(line_mm)


def _goes_on(seen: Volume, kept: Volume, end_mm: np.ndarray) -> bool:
    """Whether what was seen at an end reaches over 2 mm past what is kept of it."""
    window = seen.grid.window(Box(end_mm, end_mm).grown(8))
    inside, grid = kept.voxels[window] > HALF, seen.grid.cropped(window)
    joined = ndimage.binary_propagation(inside, np.ones((3, 3, 3)), seen.voxels[window] | inside)
    return bool(inside.any() and ndimage.distance_transform_edt(~inside, grid.spacing_mm)[joined].max() > 2)


def _likeliest_near(point_mm: np.ndarray, chance: Volume, allowed: np.ndarray, otherwise_mm: np.ndarray) -> np.ndarray:
    """The best compromise between the network and a landmark that is good to about 3 mm."""
    window = chance.grid.window(Box(point_mm, point_mm).grown(10))
    near_mm = chance.grid.cropped(window).to_world(np.argwhere(allowed[window]))
    score = np.log(chance.at(near_mm) + 1e-4) - np.square(near_mm - point_mm).sum(axis=1) / (2 * 3.0**2)
    return near_mm[score.argmax()] if len(near_mm) else otherwise_mm


def _cheapest_path(chance: Volume, allowed: np.ndarray, ends_mm: np.ndarray) -> np.ndarray | None:
    start, end = map(tuple, chance.grid.to_index(ends_mm).round().astype(int))
    smooth = ndimage.gaussian_filter(chance.voxels, 1)
    search = MCP_Geometric(np.where(allowed, 0.05 - np.log(smooth.clip(1e-6, 1)), -1))
    return np.array(search.traceback(end)) if np.isfinite(search.find_costs([start], [end])[0][end]) else None


def resolution_doubts(case: Case, path: CanalPath, sharp_below_mm: float) -> Doubts:
    steps_mm = case.steps_mm(path.line_mm)
    return {f"voxels or slice steps of {steps_mm.max():.1f} mm show a canal poorly": steps_mm > sharp_below_mm}


def store_canals(case: Case, paths: dict[Side, CanalPath], doubts: dict[Side, Doubts]) -> None:
    """Write `canal.nii.gz`, the centrelines and each side's status. A side without a path is absent, by its doubts."""
    labels = labels_on(case.grid, {side: path.chance for side, path in paths.items()}, case.device)
    for side in Side:
        if path := paths.get(side):
            draw_tube(labels, path.line_mm, 0.4, side)  # keeps it unbroken between thick slices
            _drop_specks(labels, path, side)
            _report(case, side, path, path.doubts() | doubts[side])
            case.results.put_file(centreline_file(side), partial(write_curves, [evenly(path.line_mm, 3)]))
        else:
            case.results.report("canal", side.name.lower(), list(doubts[side]), absent=True)
            case.results.drop_file(centreline_file(side))
    case.results.put_volume("canal.nii.gz", labels)


def _report(case: Case, side: Side, path: CanalPath, doubts: Doubts) -> None:
    doubted = np.full(len(path.line_mm), case.results.sides_assumed)
    for where in doubts.values():
        doubted |= where
    stretches = runs(path.near(path.line_mm[doubted], _DOUBT_SPREADS_MM))
    entry = case.results.report(
        "canal",
        side.name.lower(),
        [reason for reason, where in doubts.items() if np.any(where)],
        bridged_mm=[stretch[[0, -1]].round(1).tolist() for stretch in path.bridged_mm],
        uncertain_mm=[path.line_mm[run][[0, -1]].round(1).tolist() for run in stretches],
        cut_mm=path.line_mm[[0, -1]][path.cut_by(case.field)].round(1).tolist(),
    )
    if entry["status"] == Status.FOUND:
        entry |= {"length_mm": round(path.length_mm, 1), "volume_ml": volume_ml(path.chance)}


def _drop_specks(labels: Volume, path: CanalPath, side: Side) -> None:
    """Resampling can cut a few voxels loose from the canal."""
    part = labels.voxels[labels.grid.window(path.chance.grid.box)]
    part = part[occupied_window(part)]
    numbers, sizes = pieces(part == side)
    part[(numbers > 0) & (numbers != sizes.argmax())] = 0

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cmf_common.field import FieldOfView
from cmf_common.grid import Box, Grid
from cmf_common.volume import Volume
from cmfkit.simulator.examples import Population
from cmfkit.simulator.export import volumes_of
from cmfkit.simulator.fields import Cylinder


def test_the_corners_of_a_round_field_are_outside_it():
    grid = Grid.centred(0, (100, 100, 60), 1.0)
    noise, (x, y, _) = np.random.default_rng(0).integers(99, size=grid.shape), np.indices(grid.shape) - 49.5
    points_mm = [[45, 45, 0], [0, 40, 0], [0, 0, 28]]
    assert FieldOfView.of(Volume(noise, grid)).depth_mm(points_mm) == pytest.approx([5, 10, 2])
    padded = Volume(np.where(np.hypot(x, y) < 50, noise, -1390), grid)
    assert FieldOfView.of(padded).depth_mm(points_mm) == pytest.approx([50 - 45 * 2**0.5, 10, 2], abs=0.5)


@pytest.mark.parametrize("seed", range(6))
def test_a_turned_cone_ended_field_ends_where_its_padding_begins(seed):
    rng = np.random.default_rng(seed)
    grid = Grid.centred(rng.normal(0, 3, 3), rng.integers(90, 160, 3), rng.uniform(0.7, 1.1, 3))
    field = Cylinder(Box(np.zeros(3), np.zeros(3)).grown(np.array([45, 45, 35])), rng.uniform(0, 0.4))
    points_mm = grid.to_world(np.indices(grid.shape).reshape(3, -1).T)
    scanned = field.holds(Rotation.from_rotvec(rng.normal(0, 0.2, 3)).apply(points_mm))
    greys = np.where(scanned, rng.normal(0, 30, len(scanned)), rng.choice([0, -1000])).astype(np.int16)
    depth_mm = FieldOfView.of(Volume(greys.reshape(grid.shape), grid)).depth_mm(points_mm[::101])
    assert depth_mm[scanned[::101]].min() > -0.6 and depth_mm[~scanned[::101]].max() < 0.8


@pytest.mark.parametrize("kind", ["head", "face", "jaws"])
def test_air_of_one_value_is_no_edge_of_the_field(kind):
    example = Population(fields={kind: 1.0})[0]
    scan = volumes_of(example, Grid.covering(example.field, 2.0))["scan"]
    assert FieldOfView.of(scan).walls is not None
    assert FieldOfView.of(scan).depth_mm(np.empty((0, 3))).shape == (0,)
    assert FieldOfView.of(Volume(scan.voxels.clip(-350), scan.grid)).walls is None


def test_a_blank_scan_is_all_field():
    assert FieldOfView.of(Volume.empty(Grid.centred(0, 20, 1.0))).depth_mm([0, 0, 0]) == 10

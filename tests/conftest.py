import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from scipy.spatial.transform import Rotation
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cmf_common.grid import Box, Grid
from cmf_common.landmark_files import read_landmarks
from cmf_common.landmarks import positions
from cmf_common.scans import read_volume, write_nifti
from cmfkit.cli import main

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real scans in ../shared/data are absent")


def cmfkit(*arguments):
    return main([str(argument) for argument in arguments])


def monai_run(config, cwd, **options):
    """With -S the editable install is out of sight, so the config has to find its own code."""
    environment = os.environ | {"PYTHONWARNINGS": "ignore", "PYTHONPATH": sysconfig.get_path("purelib")}
    command = [sys.executable, "-S", "-m", "monai.bundle", "run", "--config_file", str(config)]
    command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, env=environment)


def torchrun(*arguments):
    """Two ranks that meet on the loopback interface."""
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    return subprocess.run([*launch, *map(str, arguments)], capture_output=True, text=True, env=environment)


def curve(stage_folder, tag="loss/training"):
    """A stage's values, as TensorBoard reads them."""
    return [point.value for point in EventAccumulator(str(stage_folder)).Reload().Scalars(tag)]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def random_grid(rng, size_mm=40.0, spacing_mm=(0.3, 0.9)):
    """An oblique, anisotropic grid of either handedness, centred on the origin."""
    spacing = rng.uniform(*spacing_mm, 3)
    shape = np.ceil(size_mm / spacing).astype(int)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=rng).as_matrix() * spacing * rng.choice([-1, 1], 3)
    affine[:3, 3] = -affine[:3, :3] @ (shape - 1) / 2
    return Grid(tuple(shape.tolist()), affine)


def centres_mm(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def canal_line(sign, count=12):
    """A canal-like curve from front to back, on the patient's left (+1) or right (-1)."""
    t = np.linspace(0, 1, count)
    return np.column_stack([sign * (20 + 22 * t), -25 + 50 * t, -15 + 32 * t**2])


@pytest.fixture(autouse=True)
def all_cores():
    """A training run that a test kills would keep some."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Gives a folder that `make` has filled, once for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()

    def made(name, make):
        folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / name
        with FileLock(folder.with_suffix(".lock")):
            if not (done := folder.with_suffix(".done")).exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                done.touch()
        return folder

    return made


@pytest.fixture(scope="session")
def whole_head(once):
    """A case folder with a simulated head of a left-out mandible."""

    def make(folder):
        options = ["--split", "validation", "--field", "head", "--spacing", 0.7, "--seed", 1]
        assert cmfkit("simulate", "-o", folder, *options) == 0

    return once("whole", make) / "simulated_0001"


@pytest.fixture(scope="session")
def simulated(whole_head, once):
    """That case, cut down to where its landmarks are."""

    def make(folder):
        shutil.copytree(whole_head, folder / whole_head.name)
        points_mm = positions(read_landmarks(whole_head / "landmarks.csv"))
        for path in folder.glob("*/*.nii.gz"):
            whole = read_volume(path)
            around = Box.around(points_mm[np.isfinite(points_mm[:, 0])]).grown(12)
            write_nifti(whole.cropped(whole.grid.window(around)), path)

    return once("simulated", make) / whole_head.name


@pytest.fixture(scope="session")
def chain_result(simulated, once):
    """Without the report, for a scan whose file is named after its patient."""

    def make(folder):
        shutil.copy(simulated / "scan.nii.gz", scan := folder / "Roe_Jane_4711.nii.gz")
        assert cmfkit("run", scan, "-o", folder, "--no-report") == 0
        (folder / "Roe_Jane_4711").rename(folder / "scan")

    return once("chain", make) / "scan"


@pytest.fixture(scope="session")
def full_result(simulated, chain_result, once):
    """All outputs, under that name."""

    def make(folder):
        shutil.copy(simulated / "scan.nii.gz", scan := folder / "Roe_Jane_4711.nii.gz")
        shutil.copytree(chain_result, folder / "out/Roe_Jane_4711")
        assert cmfkit("run", scan, "-o", folder / "out") == 0

    return once("full", make) / "out/Roe_Jane_4711"


@pytest.fixture
def own_result(full_result, tmp_path):
    """A copy that the test may change."""
    return shutil.copytree(full_result.parent, tmp_path / "out") / full_result.name

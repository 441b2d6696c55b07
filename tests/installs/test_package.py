"""The package in a new environment outside the checkout. `make test-package` runs this."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from conftest import ROOT, summary_of

from cmfkit.bundles import ALL_BUNDLES


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / ("Scripts" if sys.platform == "win32" else "bin")


def run_the_sample(programs, folder):
    shutil.copy(ROOT / "samples/simulated_head.nii.gz", folder)
    call(programs / "cmfkit", "run", "simulated_head.nii.gz", "-o", "out", cwd=folder)
    assert summary_of(folder / "out/simulated_head")["bones"]["mandible"]["status"] == "found"
    assert (folder / "out/simulated_head/report.html").exists() and len(list(folder.rglob("*.stl"))) == 4
    where = call(programs / "python", "-c", "import cmfkit.bundles as b; print(b.BUNDLES_DIR)", cwd=folder)
    assert where.startswith(str(programs.parent))


def test_a_wheel(programs, tmp_path):
    call(programs / "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if "__pycache__" in name]
    call(programs / "pip", "install", "--constraint", ROOT / "requirements.txt", wheel, cwd=tmp_path)
    run_the_sample(programs, tmp_path)
    call(programs / "cmfkit", "pack", "-o", "installed", cwd=tmp_path)
    call(sys.executable, "-m", "cmfkit", "pack", "-o", "checkout", cwd=tmp_path)
    for name in (f"{bundle}.zip.sha256" for bundle in ALL_BUNDLES):
        assert (tmp_path / "installed" / name).read_text() == (tmp_path / "checkout" / name).read_text()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_an_install_from_git(programs, tmp_path):
    call(programs / "pip", "uninstall", "--yes", "cmfkit", cwd=tmp_path)
    call(programs / "pip", "install", "--constraint", ROOT / "requirements.txt", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    run_the_sample(programs, tmp_path)

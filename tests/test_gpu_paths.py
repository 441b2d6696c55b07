"""What only a GPU normally runs, as far as a CPU can stand in for it."""

import numpy as np
import pytest
import torch
from conftest import dice, random_grid
from mock_gpu import MockGpu

from cmf_common.cases import Case, Job
from cmf_common.interpolation import interpolated
from cmf_common.precision import tuned_for
from cmf_common.scans import read_volume
from cmf_common.volume import Volume
from cmf_common.weights import load_weights
from cmfkit.chain import Chain, chain_of, load_runner


def test_a_tile_that_does_not_fit_is_split(simulated, chain_result):
    runner, case, sizes = load_runner("bone_refinement"), Case(Job(simulated / "scan.nii.gz", chain_result)), []

    def small_memory(_, inputs):
        sizes.append(inputs[0][0, 0].numel())
        if sizes[-1] > 400_000:
            raise torch.OutOfMemoryError

    runner.network["surface"].register_forward_pre_hook(small_memory)
    runner.process(case)
    split, whole = case.results.volume("bones.nii.gz").voxels, read_volume(chain_result / "bones.nii.gz").voxels
    assert max(sizes) > 400_000 and min(dice(split == label, whole == label) for label in (1, 2)) > 0.98


def test_half_precision_gives_the_same_answers():
    image = torch.rand(1, 1, 32, 32, 32, generator=torch.Generator().manual_seed(0))
    runner = load_runner("skull_coarse_jsd", device="cpu")
    load_weights(runner.network_def, runner.weights, runner.notes)
    half = tuned_for(runner.network_def["bone"].eval(), torch.device("cuda"))(image)
    full = runner.network["bone"](image)
    assert half.dtype == torch.float32 and not half.equal(full)
    torch.testing.assert_close(half, full, atol=0.1, rtol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_oblique_resampling_on_the_device_equals_itk(seed):
    rng = np.random.default_rng(seed)
    source, target = random_grid(rng, 20), random_grid(rng, 26)
    volume = Volume(rng.integers(0, 1000, source.shape).astype(np.int16), source)
    with MockGpu():
        values = interpolated(volume, target, -7, "cuda")
        assert values.device.type == "cuda"
    assert np.isclose(values, volume.resampled(target, -7, as_float=True).voxels, atol=0.1).mean() > 0.9999


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_the_chain_keeps_its_tensors_on_the_device(simulated, chain_result, tmp_path):
    """The mock computes in float32, so this also checks a CPU's bfloat16."""
    case = Case(Job(simulated / "scan.nii.gz", tmp_path, (simulated / "tracing.mrk.json",)))
    chain, expansion = (
        Chain(names, settings={"device": "cpu"}) for names in (chain_of(False), ["deep_label_expansion"])
    )
    for runner in (*chain.runners, *expansion.runners):
        runner.device = "cuda"
    with MockGpu():
        with pytest.raises(RuntimeError, match="two devices"):
            torch.ones(2, device="cuda") + torch.ones(2)
        chain.process(case)
        masks = {name: case.results.volume(name).voxels for name in ("bones.nii.gz", "canal.nii.gz")}
        expansion.process(case)
    for name, mask in masks.items():
        assert min(dice(mask == n, read_volume(chain_result / name).voxels == n) for n in (1, 2)) > 0.97
    assert dice(case.results.volume("canal.nii.gz").voxels > 0, masks["canal.nii.gz"] > 0) > 0.7


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu(simulated, tmp_path):
    cases = {device: Case(Job(simulated / "scan.nii.gz", tmp_path)) for device in ("cpu", "cuda")}
    for device, case in cases.items():
        Chain(settings={"device": device}).process(case)
    for name in ("bones.nii.gz", "canal.nii.gz"):
        first, second = (case.results.volume(name).voxels for case in cases.values())
        assert np.min([dice(first == label, second == label) for label in (1, 2)]) > 0.97

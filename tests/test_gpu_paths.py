"""What only a GPU normally runs, as far as a CPU can stand in for it."""

import numpy as np
import pytest
import torch
from conftest import dice

from cmf_common.cases import Case, Job
from cmf_common.scans import read_volume
from cmf_common.weights import in_half_precision
from cmfkit.chain import Chain, load_runner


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
    skull, canal = (load_runner(name, device="cpu").network for name in ("skull_coarse_jsd", "ian_segmentation"))
    corners = torch.tensor([[[-1.0] * 3, [1.0] * 3]])
    for half, full in (
        (in_half_precision(skull)["bone"](image), skull["bone"](image)),
        (in_half_precision(canal)(image, corners), canal(image, corners)),
    ):
        assert half.dtype == torch.float32 and not half.equal(full)
        torch.testing.assert_close(half, full, atol=0.1, rtol=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_agrees_with_the_cpu(simulated, tmp_path):
    cases = {device: Case(Job(simulated / "scan.nii.gz", tmp_path)) for device in ("cpu", "cuda")}
    for device, case in cases.items():
        Chain(settings={"device": device}).process(case)
    for name in ("bones.nii.gz", "canal.nii.gz"):
        first, second = (case.results.volume(name).voxels for case in cases.values())
        assert np.min([dice(first == label, second == label) for label in (1, 2)]) > 0.97

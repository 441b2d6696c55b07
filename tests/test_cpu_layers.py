import copy

import pytest
import torch

from cmf_common.blocks import SegmentationNet
from cmf_common.cpu_layers import quicken


@pytest.mark.parametrize(("classes", "shape"), [(3, (1, 2, 8, 12, 20)), (2, (2, 2, 44, 120, 96))])
def test_quicker_layers_give_the_same_logits(classes, shape):
    torch.manual_seed(0)
    network, image = SegmentationNet(2, classes, [8, 16], [1, 2]).eval().requires_grad_(False), torch.randn(shape)
    quicken(quick := copy.deepcopy(network))
    assert not isinstance(quick.classes, torch.nn.ConvTranspose3d)
    torch.testing.assert_close(quick(image), network(image), atol=1e-5, rtol=1e-4)

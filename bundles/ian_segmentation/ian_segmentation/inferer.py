"""The network's pass over the jaw."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from cmf_common.blocks import device_of
from cmf_common.inferer import Inferer


@dataclass
class CanalInferer(Inferer):
    """(2, x, y, z) probabilities of the left and right canal; with `mirror`, averaged with the mirror image's."""

    mirror: bool

    def predict(self, crop: tuple[torch.Tensor, torch.Tensor], networks: nn.ModuleDict) -> np.ndarray:
        network = networks["canal"]
        image, corners = (part.to(device_of(network)) for part in crop)
        logits = network(image[None, None], corners[None])[0].contiguous()
        if self.mirror:
            corners = torch.column_stack([-corners[:, 0].flip(0), corners[:, 1:]])
            mirrored = network(image.flip(0)[None, None], corners[None])[0]
            for own, other in enumerate((0, 2, 1)):
                logits[own].lerp_(mirrored[other].flip(0), 0.5)
            del mirrored
        return logits.softmax(dim=0)[1:].cpu().numpy()

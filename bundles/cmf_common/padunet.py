"""The papers' own networks: the padded 3D U-Net that both use, and the V-Net of SkullEngine's earlier code."""

from typing import Any

import torch
from monai.networks.nets import VNet
from torch import nn
from torch.nn.functional import max_pool3d

from cmf_common.blocks import ConvBlock
from cmf_common.errors import InputError

PADDING_MODES = ("zeros", "replicate")


class PadUNet(nn.Module):
    """Table 1 of the canal paper, at `width` 32. Its layers are named as in the authors' checkpoints.

    If `positional`, it takes cubes of side `patch`, and their (batch, 6) `corners`: first voxel index, then last + 1.
    The padding mode is saved with the weights, and loading them sets it.
    """

    replicates_edges: torch.Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        width: int = 32,
        positional: bool = False,
        patch: int = 80,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__()
        if padding_mode not in PADDING_MODES:
            raise InputError(f"padding_mode is {padding_mode!r}; expected {' or '.join(PADDING_MODES)}")

        def block(before: int, after: int) -> ConvBlock:
            return ConvBlock(before * width, after * width, bias=True)

        self.ec0, self.ec1 = ConvBlock(inputs, width, bias=True), block(1, 2)
        self.ec2, self.ec3 = block(2, 2), block(2, 4)
        self.ec4, self.ec5 = block(4, 4), block(4, 8)
        self.ec6, self.ec7 = block(8, 8), block(8, 16)
        self.pos_emb_layer = nn.Linear(6, (patch // 8) ** 3) if positional else None
        self.dc9 = nn.ConvTranspose3d(16 * width + positional, 16 * width, 2, 2)
        self.dc8, self.dc7 = block(16 + 8, 8), block(8, 8)
        self.dc6 = nn.ConvTranspose3d(8 * width, 8 * width, 2, 2)
        self.dc5, self.dc4 = block(8 + 4, 4), block(4, 4)
        self.dc3 = nn.ConvTranspose3d(4 * width, 4 * width, 2, 2)
        self.dc2, self.dc1 = block(4 + 2, 2), block(2, 2)
        self.final = nn.ConvTranspose3d(2 * width, outputs, 3, padding=1)
        self.register_buffer("replicates_edges", torch.tensor(padding_mode == "replicate"))
        self.register_load_state_dict_post_hook(PadUNet._set_padding)
        self._set_padding()

    def _set_padding(self, _: Any = None) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d):
                layer.padding_mode = "replicate" if self.replicates_edges else "zeros"

    def forward(self, image: torch.Tensor, corners: torch.Tensor | None = None) -> torch.Tensor:
        full = self.ec1(self.ec0(image.contiguous(memory_format=torch.channels_last_3d)))
        half = self.ec3(self.ec2(max_pool3d(full, 2)))
        quarter = self.ec5(self.ec4(max_pool3d(half, 2)))
        features = self.ec7(self.ec6(max_pool3d(quarter, 2)))
        if self.pos_emb_layer is not None:
            with torch.autocast(image.device.type, enabled=False):  # 16 bits cannot hold every voxel index
                position = self.pos_emb_layer(corners).view(-1, 1, *features.shape[2:])
            features = torch.cat([features, position.to(features.dtype)], dim=1)
        features = self.dc7(self.dc8(torch.cat([self.dc9(features), quarter], dim=1)))
        features = self.dc4(self.dc5(torch.cat([self.dc6(features), half], dim=1)))
        return self.final(self.dc1(self.dc2(torch.cat([self.dc3(features), full], dim=1))))


def skull_network(backbone: str, outputs: int, width: int) -> nn.Module:
    """SkullEngine's `unet`, or the `vnet` with group norm of its authors' earlier code, whose width is fixed."""
    if backbone == "unet":
        return PadUNet(1, outputs, width)
    if backbone != "vnet":
        raise InputError(f"backbone is {backbone!r}; expected unet or vnet")
    network = VNet(out_channels=outputs, dropout_prob_down=0.0, dropout_prob_up=(0.0, 0.0))
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.BatchNorm3d):
            network.set_submodule(name, nn.GroupNorm(1, layer.num_features))
    return network

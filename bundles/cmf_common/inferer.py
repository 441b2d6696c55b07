"""What the bundles' inferers share."""

from abc import abstractmethod
from typing import Any

import torch
from monai import inferers


class Inferer(inferers.Inferer):
    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> Any:
        """MONAI Label always calls the inferer. By then `serving` has done the work, and passes an empty tensor."""
        return inputs if torch.is_tensor(inputs) and not inputs.numel() else self.predict(inputs, network)

    @abstractmethod
    def predict(self, inputs: Any, network: Any, /) -> Any: ...

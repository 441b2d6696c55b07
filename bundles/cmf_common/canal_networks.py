"""A canal bundle's two networks as one."""

from collections.abc import Mapping
from typing import Any

from cmf_common.blocks import Networks


class CanalNetworks(Networks):
    """The first network's entries have no prefix in the state dict, so a file of that network alone is a whole one."""

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        prefix = f"{next(iter(self))}."
        return {key.removeprefix(prefix): value for key, value in super().state_dict(*args, **kwargs).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        prefix = f"{next(iter(self))}."
        named = {key if key.startswith("straightened.") else prefix + key: value for key, value in state_dict.items()}
        return super().load_state_dict(named, strict, assign)

"""What weights say about themselves, where they are not for a bundle's default config and standard landmarks."""

import json
from dataclasses import dataclass, field
from typing import Any

import torch

from cmf_common.errors import InputError
from cmf_common.landmark_list import STANDARD, LandmarkList

NOTES_KEY = "cmfkit_notes"


@dataclass(frozen=True)
class Notes:
    """They are kept in the state dict as UTF-8 bytes, so that one file cannot be parted from its landmarks' names."""

    bundle: str = ""
    overlays: list[str] = field(default_factory=list)  # files of the bundle's `configs`
    settings: dict[str, Any] = field(default_factory=dict)  # entries that shape the network or its input
    landmarks: LandmarkList = STANDARD

    @classmethod
    def of(cls, state: dict[str, Any], where: object) -> Notes:
        if NOTES_KEY not in state:
            return cls()
        try:
            saved = json.loads(state[NOTES_KEY].numpy().tobytes())
            listed = STANDARD if saved["landmarks"] is None else LandmarkList.from_rows(saved["landmarks"], where)
            notes = cls(saved["bundle"], saved["overlays"], saved["settings"], listed)
            words = [notes.bundle, *notes.settings, *(name.removesuffix(".json") for name in notes.overlays)]
            # MONAI would run a value that starts with `$`, so only numbers and plain words pass.
            words += [value for value in notes.settings.values() if not isinstance(value, int | float)]
            if saved["format"] != 1 or not all(word.isidentifier() for word in words):
                raise ValueError("an unknown format or setting")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{where}: its {NOTES_KEY} entry is damaged, or from a later release ({error})") from error
        return notes

    def as_entry(self) -> dict[str, torch.Tensor]:
        if not self.overlays and self.landmarks == STANDARD:
            return {}
        listed = None if self.landmarks == STANDARD else self.landmarks.to_rows()
        text = json.dumps({"format": 1, **vars(self), "landmarks": listed})
        return {NOTES_KEY: torch.tensor(list(text.encode()), dtype=torch.uint8)}

    def require_config(self, config: Notes, where: object) -> None:
        """Weights that fit in shape can still have been trained at another spacing."""
        for key in sorted(self.settings.keys() & config.settings.keys()):
            if self.settings[key] != config.settings[key]:
                raise InputError(f"{where}: trained with {key} = {self.settings[key]}, not {config.settings[key]}")
        if self.overlays and not config.overlays:
            raise InputError(f"{where}: these weights need {' and '.join(self.overlays)} laid over the config")

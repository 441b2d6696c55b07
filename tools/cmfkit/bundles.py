"""Where the six bundles are. This imports no torch."""

from pathlib import Path

_IN_WHEEL = Path(__file__).with_name("_bundles")
BUNDLES_DIR = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "bundles"

# Each learned bundle's training stages, in the order in which they must run.
STAGES = {
    "skull_coarse_jsd": ("segmentation", "bone", "face", "close_up"),
    "bone_refinement": ("surface", "thin_bone"),
    "tooth_landmarks": ("teeth",),
    "ian_segmentation": ("canal", "straightened"),
    "deep_label_expansion": ("expansion", "straightened"),
}
ALL_BUNDLES = (*STAGES, "circle_expansion")

"""ALI-CBCT's landmark names, in lower case, with ours for the same point or None."""

from itertools import product

from cmf_common.landmarks import INDEX

_PAIRED = {
    "Po": "Po",
    "FZyg": "Fz",
    "Or": "Or",
    "InfOr": "ION",
    "Co": "Co",
    "Go": "Go",
    "MeF": "MF",
    "Sig": "SIG",
    "ARa": "RMA",
    "PRa": "RP",
}
_PAIRED_OTHERS = ["MZyg", "PF", "NC", "AF", "AE", "MCo", "LCo"]
_TEETH = {"1O": "1E", "2O": "2E", "3O": "3T", "1R": "1R", "6MB": "6MBC", "6DB": "6DBC", "6MP": "6MLC"}


def _names() -> dict[str, str | None]:
    names: dict[str, str | None] = {"Pog": "Pg", "IF": "IC"} | dict.fromkeys(["PogL", "C2", "C3", "C4"])
    for side in "LR":
        names |= {f"{side}{theirs}": f"{ours}-{side}" for theirs, ours in _PAIRED.items()}
        names |= dict.fromkeys(f"{side}{theirs}" for theirs in _PAIRED_OTHERS)
        for jaw, tooth, part in product("UL", "1234567", ["O", "R", "MB", "DB", "MP", "OIP", "RIP"]):
            ours = f"{jaw}{_TEETH.get(tooth + part)}-{side}"
            names[f"{jaw}{side}{tooth}{part}"] = ours if ours in INDEX else None
    return {theirs.lower(): ours for theirs, ours in names.items()}


ALI_NAMES = _names()

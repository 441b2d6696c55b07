"""Measurements in words, and the part of the page that `cmfkit measure` rewrites."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cmfkit.measuring.clearance import SAFE_MM
from cmfkit.measuring.profile import DISTANCES

REPORT = "report.html"
_MARKER = "<!-- measurements -->"


def describe_measure(entry: dict[str, Any]) -> str:
    if entry["value"] is not None:
        return f"{entry['value']:.1f}{'°' if entry['unit'] == 'deg' else ' mm'}"
    missing = entry["missing"]
    groups = {status: [name for name in missing if missing[name] == status] for status in missing.values()}
    return "not given; " + "; ".join(f"{status}: {', '.join(names)}" for status, names in groups.items())


def describe_clearance(entry: dict[str, Any]) -> str:
    if entry["distance_mm"] is None:
        warning = f"MAY BE UNDER {SAFE_MM:g} MM; " if entry["too_close"] else ""
        return f"{warning}no distance is given: {entry['missing']}"
    warning = f"UNDER {SAFE_MM:g} MM: " if entry["too_close"] else ""
    return f"{warning}{entry['distance_mm']:.1f} mm from the {entry['side']} canal"


def describe_station(station: dict[str, Any]) -> str:
    given = [f"{name.removesuffix('_mm')} {station[name]:.1f}" for name in DISTANCES if station[name] is not None]
    parts = [f"{station['along_mm']:.0f} mm from the front end", ", ".join(given), station.get("missing")]
    return "; ".join(filter(None, parts))


def render(template: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader("cmfkit.report", "pages"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    pages.filters |= {"measure": describe_measure, "clearance": describe_clearance}
    return pages.get_template(template).render(**values, distances=DISTANCES)


def with_measurements(page: str, measurements: dict[str, Any]) -> str:
    before, _, after = page.split(_MARKER) if page.count(_MARKER) == 2 else (page, "", "")
    return _MARKER.join([before, render("measurements.html", measurements=measurements), after])

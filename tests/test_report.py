"""`report.html` in headless Chromium."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from conftest import cmfkit, summary_of
from PIL import Image
from playwright.sync_api import sync_playwright

from cmf_common.grid import Grid
from cmf_common.landmark_files import read_landmarks
from cmf_common.scans import write_nifti
from cmf_common.volume import Volume
from cmfkit.report.pictures import UNCERTAIN

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture
def opened():
    """Opens a case's report offline. It may load nothing else and raise no error."""
    troubles = []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet).new_page(offline=True)
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: troubles.append(message.text))
        page.on("request", lambda request: request.url.endswith("report.html") or troubles.append(request.url[:80]))
        yield lambda folder: page.goto((folder / "report.html").as_uri()) and page
    assert not troubles


def overlay_of(figure):
    url = figure.locator(".overlay image").get_attribute("href")
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_statuses_come_first_and_no_name_anywhere(opened, full_result):
    page, summary = opened(full_result), summary_of(full_result)
    assert page.locator("h2").first.inner_text() == "What was found" and "No real CBCT" in page.inner_text("body")
    row = page.locator("#statuses tr", has_text="Left canal").inner_text()
    assert summary["canal"]["left"]["status"] in row and summary["canal"]["left"].get("reason", "") in row
    assert not re.search("Roe|Jane|_4711", re.sub(r'data:[^"]*', "", page.content()))
    for title, entry in summary["measurements"]["cephalometry"].items():
        cell = page.locator(f"#cephalometry tr:has(th:text-is('{title}')) td").inner_text()
        assert cell.startswith("not given" if entry["value"] is None else f"{entry['value']:.1f}")


def test_every_picture_has_sides_and_a_scale_and_the_sides_are_right(opened, full_result):
    page = opened(full_result)
    assert page.locator("svg").count() == page.locator("svg .scale").count() == page.locator("svg .side").count() / 2
    for figure in (page.locator("#panorama figure"), *page.locator("#planes figure").all()[:2]):
        labels = overlay_of(figure)
        assert figure.locator(".side").all_text_contents() == ["R", "L"]
        right, left = map(np.unique, np.array_split(labels, 2, axis=1))
        assert 4 in right and 4 not in left and 3 not in right
        assert 3 in left or UNCERTAIN in left  # this jaw's resorbed ridge cuts the left canal
    points = {name: np.array(one.position_mm) for name, one in read_landmarks(full_result / "landmarks.csv").items()}

    def drawn(figure, name):
        circle = figure.locator("circle", has_text=re.compile(f"^{name}:"))
        return np.array([float(circle.get_attribute(axis)) for axis in ("cx", "cy")])

    for figure in page.locator("#turntable figure").all():
        first, left, right = figure.locator(".side").first.text_content(), drawn(figure, "Co-L"), drawn(figure, "Co-R")
        ahead = drawn(figure, "Me")[0] < (left[0] + right[0]) / 2
        assert {"R": right[0] < left[0], "L": left[0] < right[0], "front": ahead, "back": not ahead}[first]
    side_view = page.locator("#cephalogram")
    span_mm = drawn(side_view, "N") - drawn(side_view, "S")
    assert span_mm[0] > 0 and np.hypot(*span_mm) == pytest.approx(np.linalg.norm(points["N"] - points["S"]), abs=1)


def test_stepping_switching_and_printing(opened, full_result):
    page = opened(full_result)
    stepper = page.locator("#sections .stepper").first
    stepper.locator("input").fill("3")
    assert stepper.locator("figure:visible").inner_text().count("8 mm from the front end") == 1
    with_overlay = stepper.locator("figure:visible").screenshot()
    page.uncheck("#overlays")
    assert (
        not page.locator(".overlay:visible").count() and stepper.locator("figure:visible").screenshot() != with_overlay
    )
    page.emulate_media(media="print")
    assert stepper.locator("figure:visible").count() >= 5 and not stepper.locator("input").is_visible()
    assert 3 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 9


def test_a_scan_with_nothing_in_it(opened, tmp_path):
    ball = np.linalg.norm(np.indices((60,) * 3) - 30, axis=0) < 25
    hu = np.where(ball, 0, -1000) + np.random.default_rng(0).normal(0, 20, ball.shape)
    write_nifti(Volume(hu.astype(np.int16), Grid.centred([0, 0, 0], 60, 2.0)), tmp_path / "water.nii")
    assert cmfkit("run", tmp_path / "water.nii", "-o", tmp_path) == 0
    page = opened(tmp_path / "water")
    assert page.locator("#statuses td.absent").count() == 4 and page.locator("svg").count() == 3
    assert "No canal is drawn" in page.inner_text("#sections") and not list(tmp_path.rglob("*.stl"))

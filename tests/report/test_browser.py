"""The reports as a reader meets them, in headless Chromium."""

import io
import shutil
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

from unetkit.evaluation.comparison import ComparedModel, Comparison
from unetkit.evaluation.result import Evaluation
from unetkit.evaluation.scores import score_case
from unetkit.io import Image
from unetkit.labels.scheme import Annotation, LabelScheme
from unetkit.report import pages
from unetkit.report.overlay import preview

MARKUP = "<b>x</b><img src=a.png>"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a file, and fails the test if the page logs an error or asks for any other file."""
    page, faults, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def go(path):
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert not faults
    assert len([url for url in requests if not url.startswith(("data:", "blob:"))]) == 1


def results(widths):
    """Cases whose prediction is so many columns of a 20-column truth; None leaves both empty."""
    cases, previews = [], []
    for name, width in widths.items():
        predicted, truth = (
            Annotation(np.tile(np.arange(30) < columns, (30, 1)).astype(np.uint8))
            for columns in ((0, 0) if width is None else (width, 20))
        )
        cases.append(
            score_case(name, predicted, truth, LabelScheme(names=(MARKUP,)), None, detail=len(widths) < 9)
        )
        if len(previews) < 60:
            previews.append(preview(name, Image(np.zeros((30, 30)), "yx"), predicted, truth))
    return Evaluation(cases), previews


def names_in(page):
    return page.locator("#cases tbody tr:visible td:first-child").all_inner_texts()


@pytest.fixture(params=["evaluation", "training", "comparison", "review"])
def report(request, tmp_path):
    scores, previews = results({"case10": 20, "empty": None, MARKUP: 2, "case2": 12})
    path, curves = tmp_path / "report.html", {MARKUP: [(0, float("nan")), (1, 0.5), (2, 0.5)], "none": []}
    if request.param == "evaluation":
        pages.write_evaluation_report(path, scores, previews)
    elif request.param == "training":
        texts = {"plan_rows": [(MARKUP,) * 3], "methods": MARKUP, "tables": {MARKUP: [{MARKUP: MARKUP}]}}
        pages.write_training_report(path, scores=scores, previews=previews, curves=curves, **texts)
    elif request.param == "comparison":
        comparison = Comparison(ComparedModel(name, scores, 10, 1e9, 0.5) for name in ("Dice", MARKUP))
        pages.write_comparison_report(path, comparison, curves, previews, {MARKUP: MARKUP})
    else:
        rows = [{"case": case.name, "dice": case.dice} for case in scores.worst_first()]
        pages.write_review_page(path, rows, previews)
    return path


def test_sorting_and_the_overlay_control(visit, report):
    page = visit(report)
    assert "no medical device" in page.inner_text("footer")
    assert page.locator("img[src='a.png']").count() == 0
    assert names_in(page) == [MARKUP, "case2", "case10", "empty"]
    dice = page.locator("#cases th").nth(1)
    dice.click()
    dice.click()
    assert names_in(page) == ["case10", "case2", MARKUP, "empty"]
    page.locator("#cases th").first.click()
    assert names_in(page) == [MARKUP, "case2", "case10", "empty"]

    for opacity, colour in (("0", (0, 0, 0)), ("1", (0xFF, 0xE1, 0x19))):
        page.fill("#opacity", opacity)
        shot = PIL.Image.open(io.BytesIO(page.locator(".layers").first.screenshot())).convert("RGB")
        assert shot.getpixel((shot.width // 2, shot.height // 2)) == colour


def test_a_thousand_cases(visit, tmp_path):
    scores, previews = results({f"case{index}": index % 20 for index in range(1000)})
    pages.write_evaluation_report(tmp_path / "report.html", scores, previews)
    assert (tmp_path / "report.html").stat().st_size < 1e6
    page = visit(tmp_path / "report.html")
    assert page.locator("#cases tbody tr").count() == 1000
    assert page.locator(".cards figure").count() == pages.MOST_PREVIEWS
    page.fill("#filter", "case999")
    assert names_in(page) == ["case999"]

    with page.expect_download() as download:
        page.locator(".save").first.click()
    assert len(ElementTree.parse(download.value.path()).findall(".//{*}circle")) == 1000


def test_training_without_validation_cases(visit, tmp_path):
    path = tmp_path / "report.html"
    pages.write_training_report(
        path, scores=None, previews=[], curves={"loss": [(1, 2)]}, plan_rows=[], methods="M"
    )
    assert visit(path).locator("h2").all_inner_texts() == ["Charts", "Methods"]

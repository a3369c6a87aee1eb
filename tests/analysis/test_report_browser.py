"""The report as a person meets it: opened from a file in Chromium."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support.extreme_values import MAX_FLOAT, MIN_SUBNORMAL, summarize_column
from tests.support.reports import encoded, split
from tfr_beam.analysis.report.page import in_a_notebook, page
from tfr_beam.schema.layout import Key

# Without these, Chromium makes requests of its own.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = """</script><!--<script>'"><img src=x onerror=alert(1)><blink>&amp;$data"""
PNG = encoded(Image.new("RGB", (40, 20), "red"))


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Open a page, and check afterwards that it gave no error, broke no policy and made no request."""
    file, troubles = tmp_path / "report.html", []
    tab = browser.new_page(viewport={"width": 380, "height": 800})
    tab.set_default_timeout(10_000)
    tab.on("pageerror", lambda error: troubles.append(error))
    tab.on("console", lambda message: troubles.append(message.text))  # Policy violations are logged.
    tab.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: request.url == file.as_uri() or troubles.append(request.url))

    def open_page(html):
        file.write_text(html, encoding="utf-8")
        tab.goto(file.as_uri())
        return tab

    yield open_page
    tab.close()
    assert troubles == []


def test_searching_and_paging(opened):
    row = {f"feature{index:03}": index for index in range(100)} | {"payment": "Credit Card"}
    tab = opened(page("trips", [split("", [row])]))
    names = tab.locator("article h3")
    expect(names).to_have_count(36)
    expect(tab.locator("#gallery")).to_be_hidden()
    expect(tab.locator("header")).to_contain_text("holds sample values")
    tab.locator("footer").scroll_into_view_if_needed()
    expect(names).to_have_count(72)
    for words, found in [("TURE099", ["feature099"]), ("card credit", ["payment"]), ("nothing", [])]:
        tab.fill("#search", words)
        expect(names).to_have_text(found)
        expect(tab.locator("#found")).to_have_text(f"{len(found)} of 101 features")


@pytest.mark.parametrize("is_framed", [False, True])
def test_markup_stays_text(opened, is_framed):
    row = {MARKUP: MARKUP, "image": PNG, "label": 0}
    html = page(MARKUP, [split(MARKUP, [row], {Key("label"): [MARKUP[:30]]})] * 2)
    notebook = f"<!doctype html><meta charset=utf-8><h1>Notes</h1>{in_a_notebook(html)}"
    tab = opened(notebook if is_framed else html)
    report = tab.frame_locator("iframe") if is_framed else tab
    expect(report.locator("h1")).to_have_text(MARKUP)
    expect(report.locator("figcaption b")).to_have_text([MARKUP[:30]] * 2)
    report.locator("#search").fill("onerror")
    expect(report.locator("article h3, .top tbody th")).to_have_text([MARKUP] * 2)
    expect(report.locator("#legend b")).to_have_text([MARKUP] * 2)
    expect(report.locator("blink, img[onerror]")).to_have_count(0)
    if is_framed:
        assert tab.evaluate("document.querySelector('iframe').contentDocument") is None


def test_odd_features_are_drawn_and_fit_a_narrow_screen(opened):
    rng = np.random.default_rng(0)
    rows = [
        {
            "constant": 1.5,
            "extreme": [3.4e38, -3.4e38, rng.normal()],
            "limits": [-(2**63), 2**63 - 1, index],
            "long" * 50: "text" * 100,
            "no kind": None,
            "not finite": [np.nan, np.inf],
            "steps": ([1.0], [2.0, 3.0]),
            "tail": rng.lognormal(0, 4),
        }
        for index in range(30)
    ]
    tab = opened(page("odd" * 50, [split("train", rows), split("test", [{"tail": 1}]), split("empty", [])]))
    expect(tab.locator("article")).to_have_count(9)
    expect(tab.locator("#cards")).to_contain_text("9,223,372,036,854,775,807")
    assert not any(word in "".join(tab.locator("svg").all_text_contents()) for word in ("NaN", "undefined"))
    assert tab.evaluate("document.documentElement.scrollWidth") == 380


def test_no_records(opened):
    expect(opened(page("nothing", [])).locator("#totals")).to_have_text("0 records, 0 features.")


def test_a_box_lies_where_its_coordinates_say(opened):
    tab = opened(page("boxes", [split("", [{"image": PNG, "objects/bbox": [0.1, 0.25, 0.6, 0.5]}])]))
    assert tab.locator("img").evaluate("image => image.naturalWidth") == 40
    image, box = tab.locator("img").bounding_box(), tab.locator(".box").bounding_box()
    width, height = image["width"], image["height"]
    assert width == pytest.approx(2 * height, abs=1)
    assert box == pytest.approx(
        {
            "x": image["x"] + width / 4,
            "y": image["y"] + height / 10,
            "width": width / 4,
            "height": height / 2,
        },
        abs=1,
    )


@pytest.mark.parametrize(
    ("values", "expected_range"),
    [
        ([-MAX_FLOAT, MAX_FLOAT], r"1.6e\+308 to 1.8e\+308"),
        ([MIN_SUBNORMAL, MAX_FLOAT], r"1e\+300 to 1.8e\+308"),
    ],
)
def test_histogram_of_full_float_range_has_finite_labels(opened, values, expected_range):
    chart = opened(page("extremes", [summarize_column(values, 2)])).locator("article svg")
    expect(chart).to_contain_text(re.compile(expected_range))
    expect(chart).not_to_contain_text(re.compile("Infinity|NaN"))

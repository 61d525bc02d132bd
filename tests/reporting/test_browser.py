import shutil

import numpy as np
import pytest

import pmbandit as pmb

# Elements that stick out of the window, unless they lie in a table that scrolls by design.
OVERFLOWING = """[...document.querySelectorAll("main *:not(.wide *)")]
    .filter(x => x.getBoundingClientRect().right > innerWidth || x.getBoundingClientRect().left < 0
        || (x.matches("section, article, th") && x.scrollWidth > x.clientWidth + 1))
    .map(x => x.outerHTML.slice(0, 80))"""


def test_pages_fit_a_phone_load_nothing_and_show_labels_as_text(seasons, awkward, rates, tmp_path):
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    files = [tmp_path / "seasons.html", tmp_path / "many.html"]
    labels = [*awkward, '<img src="absent.png">', *range(490)]
    pmb.report(seasons, files[0], control="<b>", by="<i>", title="W" * 200, notes=awkward)
    pmb.report(rates(900 - np.arange(500), 1_000_000, labels), files[1], control="W" * 300)

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        page, requests, complaints = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        for file in files:
            page.goto(file.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
            for width in (360, 1200):
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert page.evaluate(OVERFLOWING) == []
            assert set(page.locator("#all .name").all_inner_texts()) >= set(awkward)
            assert page.locator("script, img, .name *").count() == 0
        browser.close()
    assert requests == [file.as_uri() for file in files]
    assert complaints == []

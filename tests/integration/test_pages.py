import shutil
from pathlib import Path

import pytest

import qfl_dask as qfl
from tests.integration.support import need

pytestmark = pytest.mark.integration

NAMES = {
    "corn": "<img src=x onerror=document.title=1>",
    "grass": "$5 & $6",
    "hay": "_森林 --><script>document.title=1<",
    "soybean": '{{ 1 + 1 }} "é"',
}


def test_a_report_needs_nothing_else_and_keeps_names_as_text(samples, own_network):
    from playwright.sync_api import sync_playwright

    need("chromium")
    shutil.copytree(samples / "images", "images")
    for old, new in NAMES.items():
        for file in list(Path("images", old).iterdir()):
            file.rename(file.with_name(f"<b>{file.name}"))
        Path("images", old).rename(Path("images", new))
    model = qfl.SceneClassifier(qfl.load(samples / "scenes.qfl").features_)
    qfl.evaluate_scenes("images", model=model, train_fraction=0.1).save("report.html")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        fetched, complaints = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address := Path("report.html").absolute().as_uri())
        page.screenshot(path="report.png", full_page=True)
        assert (fetched, complaints) == ([address], [])
        assert page.title() == "Accuracy of image labels: images"
        assert page.locator("script, img[src=x], figure b, td b").count() == 0
        for holder in "td", ".matrix th":
            assert set(NAMES.values()) <= set(page.locator(holder).all_text_contents())
        assert any("/<b>" in text for text in page.locator(".sheet span").all_text_contents())
        assert all(figure.bounding_box()["height"] > 100 for figure in page.locator("figure").all())
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400

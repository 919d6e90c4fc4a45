"""The labelling page in Chromium, from the first key to the retrained model."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qfl_dask as qfl
from tests.integration.support import need
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

pytestmark = pytest.mark.integration

NAMES = {3: "<img src=x onerror=document.title=1>", 7: '=1+1, "é"', 300: "森林</script>"}
ADDRESS = "http://127.0.0.1/"  # the test answers in place of a server


@pytest.fixture
def page(own_network):
    from playwright.sync_api import sync_playwright

    need("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors


def write_scene(names):
    """A raster of three classes, polygons of the first two, a model and its page."""
    cube, truth, _ = fields()
    write_tiff(Path("cube.tif"), cube, **GRID)
    corners = [(y, x) for y in (1, 16, 31) for x in (1, 14, 27) if truth[y, x] != 300]
    boxes = [ground_box(y, x, y + 6, x + 6) for y, x in corners]
    write_shapes("fields.gpkg", boxes, crop=[names[truth[corner]] for corner in corners])
    model = qfl.PixelClassifier().fit("cube.tif", "fields.gpkg")
    return qfl.suggest(model, "cube.tif", "next.html", labels="fields.gpkg"), truth


def add_class(page, name):
    page.keyboard.press("+")
    page.keyboard.type(name + "\n")


def save(page):
    with page.expect_download() as download:
        page.get_by_text("Save labels").click()
    download.value.save_as(name := download.value.suggested_filename)
    return pd.read_csv(name, keep_default_na=False)


def test_keys_and_clicks_teach_a_model_a_new_class(page, qfl_command):
    table, truth = write_scene(NAMES)
    answers, fetched = truth[table["row"], table["col"]], []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(address := Path("next.html").absolute().as_uri())
    assert page.locator(".views img").evaluate_all("x => x.map(i => i.naturalWidth)") == [31, 61]
    for key in "2", "Backspace", "?":
        page.keyboard.press(key)
    for number, answer in enumerate(answers[1:-1]):
        if answer == 300:
            add_class(page, NAMES[300])
        elif number % 2:
            page.keyboard.press({3: "1", 7: "2"}[answer])
        else:
            page.get_by_text(NAMES[answer], exact=True).first.click()
        if number == 9:
            page.reload()
    assert page.locator(".classes span").all_text_contents() == list(NAMES.values())
    assert page.locator(".saved").is_hidden()
    assert page.locator(".tally").text_content() == "19 of 20 answered"
    assert (set(fetched), page.title()) == ({address}, "What is at the marked pixel?")

    saved, typed = save(page), NAMES | {7: "'" + NAMES[7]}
    assert saved["class"].tolist() == ["", *map(typed.get, answers[1:-1]), ""]
    assert saved["note"].tolist() == ["cannot tell", *[""] * 19]
    kept = table.drop(columns="class")
    pd.testing.assert_frame_equal(saved[kept.columns], kept, check_dtype=False, rtol=1e-14)
    qfl_command("pixels train cube.tif --labels fields.gpkg --labels next.csv -o new.qfl")
    model = qfl.load("new.qfl")
    found = np.vectorize(model.class_names_.get)(model.predict("cube.tif").values)
    assert np.mean(found == np.vectorize(NAMES.get)(truth)) > 0.95
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_images_are_labelled_under_their_own_names(page, classifier, folder, qfl_command):
    Path("tiles").mkdir()
    names = {"rows": "=<b>é, 1.tif", "checks": '"&amp;.tif', "columns": "{{ 1 }}.tif"}
    for kind, name in names.items():
        shutil.copy(folder / kind / f"{kind}0.tif", Path("tiles", name))
    kinds = {f"tiles/{name}": kind for kind, name in names.items()}
    files = qfl.suggest(classifier, "tiles", "next.html")["file"]
    page.goto(Path("next.html").absolute().as_uri())
    for number, file in enumerate(files, 1):
        assert page.locator(".position").text_content() == f"{number} of 3: {file}"
        page.locator(".classes").get_by_text(kinds[file]).click()
    assert save(page)["class"].tolist() == list(map(kinds.get, files))
    opened = qfl.open_images("tiles", labels="next.csv")
    assert dict(zip(opened["file"].values, opened["label"].values, strict=True)) == kinds


def test_in_jupyterhubs_sandbox_answers_survive_and_can_be_copied(page):
    write_scene({3: 3, 7: 7})
    headers = {"Content-Security-Policy": "sandbox allow-scripts"}  # as Jupyter serves files
    page.route(ADDRESS, lambda route: route.fulfill(path="next.html", headers=headers))
    page.goto(ADDRESS)
    assert page.evaluate("origin") == "null"
    page.keyboard.press("2")
    add_class(page, "hay")  # which is refused among numbers
    page.get_by_label("New class").fill("-12")
    page.keyboard.press("Enter")
    page.reload()
    page.get_by_text("Save labels").click()
    saved = pd.read_csv(io.StringIO(page.locator("textarea").input_value()))
    assert saved["class"].dropna().tolist() == [7, -12]
    page.get_by_text("Copy", exact=True).click()
    assert page.locator(".copy").text_content() == "Copied"


def test_inside_a_notebook_it_takes_only_its_own_keys_and_styles(page):
    write_scene(NAMES)
    notebook = f"<textarea id=cell></textarea><div>{Path('next.html').read_text('utf-8')}</div>"
    page.route(ADDRESS, lambda route: route.fulfill(body=notebook, content_type="text/html"))
    page.goto(ADDRESS)
    page.locator("#cell").press_sequentially("12")
    page.locator(".views").click()
    page.keyboard.press("1")
    assert page.locator("#cell").input_value() == "12"
    assert page.locator(".tally").text_content() == "1 of 20 answered"
    assert page.evaluate("getComputedStyle(cell).backgroundColor") == "rgb(255, 255, 255)"

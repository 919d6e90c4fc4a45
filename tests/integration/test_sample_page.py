"""A sample's page in Chromium, from the first key to error-adjusted areas."""

from pathlib import Path

import numpy as np
import pytest

import qfl_dask as qfl
from tests.integration.test_labelling_page import page as page
from tests.integration.test_labelling_page import save
from tests.maps.support import write_classes
from tests.support import GRID, write_tiff

pytestmark = pytest.mark.integration


def test_assess_knows_the_half_filled_file_that_the_page_saves(page):
    classes = np.repeat([[1, 2]], [30, 10], axis=1).repeat(40, axis=0)
    write_classes(Path("map.tif"), classes, {1: "wood", 2: "water"})
    write_tiff(Path("photo.tif"), np.dstack([classes * 100] * 3).astype("u1"), **GRID)
    table = qfl.sample("map.tif", "check.html", count=40, imagery="photo.tif")
    page.goto(Path("check.html").absolute().as_uri())
    for row, col in table[["row", "col"]].to_numpy()[:20]:
        page.keyboard.press(str(classes[row, col]))
    save(page)
    found = qfl.assess("map.tif", "check.csv")
    assert found["n_labelled"] == 20
    assert found["adjusted"]["areas"]["water"]["estimate"] == 400 * 30**2

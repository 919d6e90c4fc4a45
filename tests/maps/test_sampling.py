import json
import re
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from affine import Affine

import qfl_dask as qfl
from qfl_dask.evaluation.stratified import Strata
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.sampling import draw_sample, recognise
from tests.maps.support import in_tiles_of, write_classes
from tests.support import GRID, write_tiff

NAMES = {1: "wood", 2: "crops", 3: "town", 4: "water"}
PIXEL = 900  # square metres


def noisy(classes, rate, seed):
    """The classes, of which a share is drawn again from all of them."""
    random = np.random.default_rng(seed)
    others = random.permutation(classes.ravel()).reshape(classes.shape)
    return np.where(random.random(classes.shape) < rate, others, classes)


TRUTH = np.repeat([1, 2, 3, 4], [140, 40, 16, 4])[None].repeat(150, 0)
MAP = noisy(TRUTH, 0.15, 0)


@pytest.fixture
def mapped(tmp_path, qfl_command):
    return write_classes(tmp_path / "map.tif", MAP, NAMES)


def filled(table):
    return table.assign(**{"class": [NAMES[x] for x in TRUTH[table["row"], table["col"]]]})


def test_the_intervals_of_200_samples_hold_each_true_area_95_times_in_100(mapped):
    opened = ClassMap.of(ClassMap.of(mapped).raster.compute())
    hits = {(n_labelled, code): 0 for n_labelled in (600, 300) for code in NAMES}
    for seed in range(200):
        drawn = draw_sample(opened, 600, None, seed)
        tags, truth = drawn.design.tags(), TRUTH[drawn.rows, drawn.columns]
        strata = {n: Strata.of_sample(recognise(tags[:n], ""), "") for n in (600, 300)}
        for n, code in hits:
            estimate, margin = strata[n].area(truth[:n] == code).values()
            hits[n, code] += abs(estimate - PIXEL * np.sum(code == TRUTH)) <= margin
    assert min(hits.values()) >= 180, hits
    assert np.mean(list(hits.values())) <= 196, hits


def test_a_sample_has_its_count_in_distinct_pixels_and_favours_rare_classes(mapped):
    with in_tiles_of(64):
        table = qfl.sample(mapped, count=400)
    assert len(table.drop_duplicates(["row", "col"])) == 400
    counts = pd.Series(MAP[table["row"], table["col"]]).map(NAMES).value_counts().to_dict()
    assert counts == table.attrs["counts"]
    assert (counts["town"], counts["water"]) == (50, 50)
    assert counts["wood"] / counts["crops"] == pytest.approx(3.5, 0.05)


def test_a_sample_is_the_smallest_that_gives_the_margin(mapped):
    table = qfl.sample(mapped, margin=0.05)
    assert 0.0499 < table.attrs["margin"] <= 0.05
    assert 384 < len(table) < 460  # 384 would do with no more points for rare classes


def test_neither_a_column_nor_the_order_shows_the_mapped_class(mapped):
    table = qfl.sample(mapped)
    classes = pd.Series(MAP[table["row"], table["col"]])
    assert (table["class"] == "").all()
    assert set(table) == {"row", "col", "x", "y", "lon", "lat", "class", "sample"}
    assert table["sample"].str.replace(r"point \d+", "", regex=True).nunique() == 1
    assert (classes.diff() != 0).mean() > 0.4


def test_ground_is_drawn_by_its_area_and_not_by_its_pixels(tmp_path):
    grid = {"crs": "EPSG:4326", "transform": Affine(0.2, 0, 0, 0, -0.2, 90)}
    table = qfl.sample(write_classes(tmp_path / "a.tif", np.ones((450, 400)), **grid), count=3000)
    assert (table["lat"] < 30).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("name", ["points.csv", "points.gpkg"])
def test_assess_knows_a_half_filled_sample_in_any_order(qfl_command, mapped, name):
    qfl_command("sample map.tif --count 300 -o", name)
    table = filled(pd.read_csv(name) if name.endswith("csv") else gpd.read_file(name))
    table.loc[150:, "class"] = None
    save = table.sort_values("x").to_csv if name.endswith("csv") else table.sort_values("x").to_file
    save(f"done-{name}", index=False)
    printed = qfl_command(f"assess map.tif --labels done-{name} --json a.json").out
    found, labelled = json.loads(Path("a.json").read_text())["adjusted"], table[:150]
    shares = (labelled["class"] == "wood").groupby(MAP[labelled["row"], labelled["col"]]).mean()
    expected = sum(share * PIXEL * np.sum(code == MAP) for code, share in shares.items())
    assert found["areas"]["wood"]["estimate"] == pytest.approx(expected)
    assert re.search(r"Left out: 150 .* without a class", printed)
    assert f"Overall accuracy: {found['overall_accuracy']['estimate']:.1%} ±" in printed
    assert "Kappa" not in printed  # which would count a stratified sample as a simple one


def test_a_sample_checks_another_map_of_the_same_ground_by_its_own_strata(tmp_path, mapped):
    filled(table := qfl.sample(mapped)).to_csv("done.csv")
    later = np.where(TRUTH == 4, 1, TRUTH)  # it misses the water, which the sample favours
    found = qfl.assess(write_classes(tmp_path / "later.tif", later, NAMES), "done.csv")
    assert found["adjusted"]["areas"] == qfl.assess(mapped, "done.csv")["adjusted"]["areas"]
    assert found["adjusted"]["overall_accuracy"]["estimate"] == pytest.approx(0.98, abs=0.01)
    assert found["overall_accuracy"]["mean"] < 1 - 30 / len(table)


def test_a_sample_that_cannot_be_weighted_says_why(tmp_path, mapped):
    table = filled(qfl.sample(mapped))
    part = write_classes(tmp_path / "part.tif", MAP[:80], NAMES)
    for classes, points, message in [
        (mapped, table[:3], "Label more"),
        (mapped, pd.concat([table, table[:1]]), "point 1 of its sample twice"),
        (mapped, pd.concat([table, filled(qfl.sample(mapped, count=20))]), "several samples"),
        (mapped, table.assign(sample=table["sample"].str[:20]), "was changed"),
        (part, table, "other ground"),
    ]:
        points.to_csv("done.csv")
        assert "adjusted" not in (found := qfl.assess(classes, "done.csv"))
        assert message in str(found)
        with pytest.raises(qfl.InputError, match=message):
            qfl.assess(classes, "done.csv", probability_sample=True)


def test_a_page_shows_the_named_imagery_and_offers_the_classes(tmp_path, qfl_command, mapped):
    write_tiff(tmp_path / "photo.tif", np.dstack([TRUTH * 50] * 3).astype("u1"), **GRID)
    qfl_command("sample map.tif --count 8 --imagery photo.tif -o check.html")
    assert all(name in Path("check.html").read_text("utf-8") for name in NAMES.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 7}, "from 8 to 30,000"),
        ({"count": 50, "margin": 0.1}, "not both"),
        ({"margin": 5}, "such as 0.04"),
        ({"path": "a.html"}, "needs `imagery`"),
    ],
)
def test_an_impossible_sample_is_refused(mapped, options, message):
    with pytest.raises(qfl.InputError, match=message):
        qfl.sample(mapped, **options)

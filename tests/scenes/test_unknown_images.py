"""Images that are unlike all the labelled ones get no class."""

import numpy as np
import pandas as pd
import pytest

import qfl_dask as qfl
from qfl_dask.estimators.image_novelty import ImageNovelty
from qfl_dask.kernels.cosines import unit_rows
from tests.support import GRID, texture, write_tiff

random = np.random.default_rng(0)
KINDS = np.repeat(["checks", "rows"], 12)
TILES = np.stack([texture(kind, random, 32, 32) for kind in KINDS])
JUNK = np.stack([np.full((32, 32, 3), x) for x in (0, 255, random.integers(256, size=(32, 32, 3)))])
MIXED = np.concatenate([TILES[[0, -1]], JUNK.astype(np.uint8)])


@pytest.fixture(scope="module")
def features():
    return qfl.QuaternionMoments(n_textures=4).fit(TILES)


@pytest.fixture(scope="module")
def rows(features):
    return features.transform(TILES).compute()


@pytest.fixture(scope="module", params=[("checks", "rows"), (3, 7)], ids=["text", "numbers"])
def model(request, features, rows):
    return qfl.SceneClassifier(features).fit(rows, np.repeat(request.param, 12))


def written(folder, images):
    for number, pixels in enumerate(images):
        write_tiff(folder / f"{number}.tif", pixels)
    return folder


def test_blank_and_noisy_tiles_are_unclassified_with_no_confidence(model):
    result, classes = model.classify(MIXED).compute(), model.classes_.tolist()
    none = "unclassified" if classes[0] == "checks" else -1
    assert result.prediction.values.tolist() == classes + [none] * 3
    assert (result.confidence > 0).values.tolist() == [True] * 2 + [False] * 3
    assert set(model.classify(MIXED, max_novelty=np.inf).prediction.values) <= set(classes)


def test_a_brightness_that_belies_the_content_is_novel_though_the_archive_has_many_such():
    random, kinds = np.random.default_rng(0), np.arange(400) % 20
    content = unit_rows(random.normal(size=(20, 8))[kinds] + random.normal(0, 0.5, (400, 8)))
    statistics = content @ random.normal(size=(8, 16)) + random.normal(0, 0.1, (400, 16))
    usual, odd = (np.hstack([content, x]) for x in (statistics, statistics[::-1]))
    archive = np.vstack([usual[100:300], odd[300:330]])
    novelty = ImageNovelty.fit(usual[:100], kinds[:100], archive, 16, 1)
    assert np.mean(novelty.measure(usual[300:]) > 1) < 0.05
    assert np.mean(novelty.measure(odd[300:]) > 1) > 0.8


def test_an_evaluation_also_counts_unclassified_images_as_misses(features, rows):
    table = np.vstack([rows, features.transform(MIXED[-1:])])
    model = qfl.SceneClassifier(features)
    result = qfl.evaluate_scenes(table, [*KINDS, "rows"], model=model, per_class=6, repeats=4)
    lenient, strict = (result[x]["mean"] for x in ("overall_accuracy", "accuracy_as_predicted"))
    assert result["unclassified"] > 0
    assert strict == pytest.approx(1 - result["unclassified"], abs=0.02)
    assert strict <= lenient
    assert f"as misses, the overall accuracy is {strict:.1%}" in str(result)


def test_a_table_withholds_their_labels_unless_the_limit_is_lifted(model, qfl_command, tmp_path):
    model.save(tmp_path / "m.qfl")
    written(tmp_path / "tiles", MIXED)
    qfl_command("predict m.qfl tiles -o t.csv --novelty")
    qfl_command("predict m.qfl tiles -o all.csv --max-novelty inf")
    table, lifted = (pd.read_csv(tmp_path / x, dtype={"label": str}) for x in ("t.csv", "all.csv"))
    classes = model.classes_.astype(str).tolist()
    assert table["label"].tolist() == classes + ["unclassified"] * 3
    assert (table["novelty"] > 1).tolist() == [False] * 2 + [True] * 3
    assert set(lifted["label"]) == set(classes)
    again = model.predict_to("tiles", "t.csv", novelty=True)
    assert (again.n_new, again.n_unclassified) == (None, 3)


def test_windows_of_junk_are_unclassified(model, tmp_path):
    tiles = [MIXED[0], np.full_like(MIXED[0], 128), MIXED[-1], MIXED[1]]  # black would be nodata
    raster = write_tiff(tmp_path / "big.tif", np.hstack(tiles), **GRID)
    mapped = model.classify_windows(raster, 32)["map"]
    (first, second), none = mapped.attrs["classes"], mapped.attrs["unclassified"]
    assert mapped.values.tolist() == [[first, none, none, second]]


def test_tiles_on_another_scale_that_an_update_adds_get_no_class(features, rows, tmp_path):
    model, table = qfl.SceneClassifier(features).fit(rows, KINDS), tmp_path / "t.csv"
    model.predict_to(written(tmp_path / "all/old", TILES).parent, table)
    written(tmp_path / "all/recent", TILES[[0, -1]].astype("f4") / 255)
    model.predict_to(tmp_path / "all", table, update=True)
    labels = pd.read_csv(table, keep_default_na=False)["label"]
    assert set(labels[:24]) == {"checks", "rows"}
    assert len(labels) == 26
    assert set(labels[24:]) <= {"", "unclassified"}


def test_junk_gets_no_tag_and_is_not_the_one_kind(features, rows, tmp_path):
    tags = np.column_stack([KINDS == "checks", KINDS == "rows"])
    model = qfl.SceneClassifier(features).fit(rows, tags)
    assert model.predict(MIXED).values.tolist() == [[1, 0], [0, 1]] + [[0, 0]] * 3
    model.predict_to(written(tmp_path / "tiles", MIXED), tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv")["tags"].tolist() == ["0", "1"] + ["unclassified"] * 3
    model = qfl.SceneClassifier(features).fit(rows, ["checks"] * 6 + [""] * 18)
    assert model.predict(MIXED).values.tolist() == ["checks", "other"] + ["unclassified"] * 3


def test_several_tables_of_labels_add_up_and_may_not_disagree(rows, qfl_command, tmp_path):
    named = rows.drop_attrs().assign_coords(file=("image", [f"{i}.tif" for i in range(24)]))
    named = named.drop_vars(set(named.coords) - {"file"}).drop_encoding()
    named.to_zarr(tmp_path / "rows.zarr", consolidated=False, zarr_format=2)
    tables = {"a": "0,checks\n1,checks", "b": "1,Checks\n22,rows\n23,rows", "c": "0,rows"}
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text(f"file,class\n{lines}\n")
    said = qfl_command("scenes train rows.zarr --labels a.csv --labels b.csv -o m.qfl").out
    assert "2 classes from 4 images" in said
    with pytest.raises(SystemExit, match=r"a\.csv and c\.csv give 0\.tif two classes"):
        qfl_command("scenes train rows.zarr --labels a.csv --labels c.csv -o n.qfl")

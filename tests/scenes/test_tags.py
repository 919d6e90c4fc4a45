"""Several tags an image, and one kind of thing from examples of it alone."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import average_precision_score

import qfl_dask as qfl
from qfl_dask.io.labels.image_labels import image_labels

TAGS = ["water", "road", "trees"]  # not in sorted order
OF_CLUSTER = np.array([[1, 0, 0], [1, 0, 1], [0, 1, 1], [0, 1, 0], [0, 0, 0]], bool)
FILES = np.array(["d/a.tif", "d/b.tif", "d/c.tif", "d/e.tif", "d/f.tif"], object)


def embedded(clusters, noise=0.7):
    random = np.random.default_rng(0)
    rows = random.normal(size=(9, 24))[clusters] + random.normal(0, noise, (len(clusters), 24))
    files = [f"tiles/{i}.tif" for i in range(len(rows))]
    return xr.DataArray(rows, {"file": ("image", files)}, ("image", "feature"), "embedding")


@pytest.fixture(scope="module")
def archive():
    clusters = np.arange(150) % 5
    return embedded(clusters, 0.4), OF_CLUSTER[clusters]


def read(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    return [x and set(x.own) for x in image_labels(tmp_path / "a.csv", FILES)]


@pytest.mark.parametrize(
    "text",
    [
        "file,sea,ship\na,1,1\nb,1,1\nc,1,1\ne,0,1\nf,,\n",
        "IMAGE\\LABEL\tsea\tship\na\tYes\tTRUE\nb\ty\t1.0\nc\tyes\tyes\ne\tno\tyes\n",
        "file,sea,ship,note\na,x,x,\nb,x,x,hazy\nc,x,x,\ne,,x,\nf,,,\n",
        "file,class\na,sea\na,ship\nb,Sea\nb,ship\nc,ship\nc,sea\ne,ship\ne,ship\n",
        "file,tags\na,sea;ship\nb,ship; sea\nc,sea\nc,ship\ne,ship\nf,\n",
    ],
)
def test_columns_lists_and_repeated_rows_give_the_same_tags(tmp_path, text):
    assert read(tmp_path, text) == [{"sea", "ship"}] * 3 + [{"ship"}, ""]


def test_a_row_of_no_is_an_image_without_tags_and_not_one_without_a_label(tmp_path):
    assert read(tmp_path, "file,sea,ship\na,0,0\nb,1,0\n") == [set(), {"sea"}, "", "", ""]


def test_repeated_rows_are_said_to_be_read_as_tags(tmp_path, caplog):
    read(tmp_path, "file,class\na,p\na,q\nb,p\nb,q\nc,p\nc,q\ne,p\n")
    assert "several classes to 3 of 4 images" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class\na,sea\na,ship\nb,sea\nc,ship\n", "two classes, sea and ship.*'tags'"),
        ("file,p,q\na,1,0\nb,1,\n", "Row 3 .* has '' for the tag q"),
        ("file,p,q\na,1,0\nb,1,0\nc,0,1\ne,0,1\nf,1,ye\n", "Row 6 .* has 'ye' for the tag q"),
    ],
)
def test_a_stray_conflict_or_an_unclear_cell_is_refused(tmp_path, text, message):
    with pytest.raises(qfl.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("form", ["array", "lists", "frame", "indexed", "xarray", "sets"])
def test_tags_are_learned_from_any_form_in_python(archive, form):
    rows, truth = archive
    frame = pd.DataFrame(truth.astype(float), columns=TAGS).where(
        lambda x: x.index.to_series() < 30
    )
    given, names = {
        "array": (frame.to_numpy(), [0, 1, 2]),
        "lists": (frame.to_numpy().tolist(), [0, 1, 2]),
        "frame": (frame, TAGS),
        "indexed": (frame.set_axis(rows.file.values)[29::-1], TAGS),
        "xarray": (xr.DataArray(frame.to_numpy().T, {"tag": TAGS}, ("tag", "image")), TAGS),
        "sets": ([set(np.array(TAGS)[x]) for x in truth[:30]] + [None] * 120, TAGS),
    }[form]
    model = qfl.SceneClassifier().fit(rows, given)
    assert model.classes_.tolist() == (sorted(names) if form == "sets" else names)
    assert (model.n_labelled_, model.score(rows, given)) == (30, 1)
    np.testing.assert_array_equal(model.predict(rows).sel({"class": names}), truth)


def test_a_tag_s_probability_is_how_often_it_is_right():
    random = np.random.default_rng(0)
    rows = random.normal(size=(3400, 4))
    chances = 1 / (1 + np.exp([0, 2, -1] - 2 * rows[:, :3]))
    truth = random.random(chances.shape) < chances
    found = qfl.SceneClassifier().fit(rows[:400], truth[:400]).predict_proba(rows[400:]).values
    for low in 0, 0.25, 0.5, 0.75:
        is_in = (found >= low) & (found < low + 0.25)
        assert found[is_in].mean() == pytest.approx(chances[400:][is_in].mean(), abs=0.06)


def test_unlabelled_rows_improve_tags_that_follow_clusters():
    clusters = np.arange(400) % 5
    rows, truth = embedded(clusters, 1.3), OF_CLUSTER[clusters]
    masked = np.where(np.arange(400)[:, None] < 15, truth, np.nan)
    models = (
        qfl.SceneClassifier().fit(rows[:15], truth[:15]),
        qfl.SceneClassifier().fit(rows, masked),
    )
    alone, helped = (average_precision_score(truth, x.predict_proba(rows)) for x in models)
    assert helped > alone + 0.02


def test_tags_go_through_train_info_predict_assess_and_evaluate(archive, qfl_command, tmp_path):
    rows, truth = archive
    rows.to_zarr(tmp_path / "rows.zarr", consolidated=False, zarr_format=2)
    table = pd.DataFrame(truth.astype(int), pd.Index(rows.file.values, name="file"), TAGS)
    table[:30].to_csv(tmp_path / "some.csv")
    table.to_csv(tmp_path / "all.csv")
    assert "3 tags from 30" in qfl_command("scenes train rows.zarr --labels some.csv -o m.qfl").out
    assert "tags: water, road, trees" in qfl_command("info m.qfl").out
    qfl_command("predict m.qfl rows.zarr -o t.csv")
    written = pd.read_csv(tmp_path / "t.csv", keep_default_na=False)
    assert written["tags"][:5].tolist() == ["water", "water;trees", "road;trees", "road", ""]
    found = qfl.load(tmp_path / "m.qfl").predict_proba(rows)
    np.testing.assert_allclose(written[[f"p_{x}" for x in TAGS]], found, atol=1e-4)
    qfl_command("assess t.csv --labels all.csv --json a.json --report a.html")
    qfl_command("scenes evaluate rows.zarr --labels all.csv --per-class 5 --json e.json")
    for name in "a.json", "e.json":
        result = json.loads((tmp_path / name).read_text())
        assert result["mean_average_precision"]["mean"] == pytest.approx(1)
        assert result["class_recall"]["road"]["mean"] == 1


def test_a_manifest_s_repeated_rows_are_tags(folder, features, tmp_path):
    rows = [(x, tag) for x in folder.glob("*/*.tif") for tag in (x.parent.name, "made")]
    pd.DataFrame(rows, columns=["file", "class"]).to_csv(tmp_path / "list.csv", index=False)
    model = qfl.SceneClassifier(features).fit(tmp_path / "list.csv")
    assert model.n_labelled_ == 24
    assert model.predict(folder / "rows" / "rows0.tif").values.tolist() == [[0, 0, 1, 1]]


def test_what_cannot_take_tags_says_why(archive):
    with pytest.raises(qfl.InputError, match="only the default classifier"):
        qfl.SceneClassifier(classifier=qfl.LinearSVM()).fit(*archive)
    with pytest.raises(qfl.InputError, match="a suggestion asks for one class"):
        qfl.suggest(qfl.SceneClassifier().fit(*archive), archive[0])
    with pytest.raises(qfl.InputError, match="a cell of a map holds one class"):
        qfl.SceneClassifier().fit(*archive).classify_windows(np.ones((3, 40, 40)), 24)


@pytest.mark.parametrize("n_hidden", [6, 180])
def test_examples_of_one_kind_find_it_whether_it_is_rare_or_common(n_hidden, tmp_path):
    clusters = np.r_[np.zeros(10 + n_hidden, int), 1 + np.arange(600 - n_hidden) % 8]
    rows = embedded(clusters)
    qfl.SceneClassifier().fit(rows, ["ship"] * 10 + [""] * 600).save(tmp_path / "m.qfl")
    found = qfl.load(tmp_path / "m.qfl").predict(rows[10:]).values
    assert set(found) == {"ship", "other"}
    assert np.mean(clusters[10:][found == "ship"] == 0) > 0.85
    assert np.mean(found[:n_hidden] == "ship") > 0.8


def test_one_kind_needs_unlabelled_rows_and_cannot_be_evaluated(archive):
    rows, _ = archive
    with pytest.raises(qfl.InputError, match=r"single class, 'ship'.*without a label"):
        qfl.SceneClassifier().fit(rows[:10], ["ship"] * 10)
    with pytest.raises(qfl.InputError, match="false alarm"):
        qfl.evaluate_scenes(rows, ["ship"] * 10 + [""] * 140)


def test_a_model_from_one_tagged_image_can_be_saved_and_loaded(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(4, 24, 24, 3), dtype=np.uint8)
    model = qfl.SceneClassifier().fit(images, [{"sea", "ship"}, None, None, None])
    model.save(tmp_path / "model.qfl")
    assert qfl.load(tmp_path / "model.qfl").fingerprint == model.fingerprint

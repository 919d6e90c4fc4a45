import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from scipy import ndimage

import qfl_dask as qfl
from qfl_dask.kernels.overlay import miniature, overlay_score
from qfl_dask.scenes import explored_rows, groups, neighbour_lists

random = np.random.default_rng(0)
KINDS = np.repeat(np.arange(5), [250, 150, 100, 60, 40])
TABLE = random.normal(size=(5, 80))[KINDS] + random.normal(0, 0.6, (600, 80))
TABLE[[10, 11]] = TABLE[3] + random.normal(0, 0.1, (2, 80))
TABLE[[300, 301]] = TABLE[260]
TABLE[20] = random.normal(size=80)
TABLE[21] *= 9
TABLE[22, 5] = np.nan
ORDINARY = np.delete(np.arange(600), [20, 22])


@pytest.mark.parametrize("is_large", [False, True])
def test_groups_outliers_and_copies_are_found_in_anyones_embeddings(monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(groups, "_SAMPLE", 300)
        monkeypatch.setattr(explored_rows, "_WIDEST", 64)
        for name, rows in ("MOST_IN_ONE_CELL", 0), ("_ROWS_A_CELL", 60), ("_LARGEST_CELL", 200):
            monkeypatch.setattr(neighbour_lists, name, rows)
    table = qfl.explore(TABLE)
    assert table.group[ORDINARY].tolist() == (KINDS[ORDINARY] + 1).tolist()
    assert np.flatnonzero(table.outlier).tolist() == [20, 21]
    copies = {10: "image 3", 11: "image 3", 300: "image 260", 301: "image 260"}
    assert table.duplicate_of.dropna().to_dict() == copies
    assert table.duplicate_set.dropna().to_dict() == {3: 1, 10: 1, 11: 1, 260: 2, 300: 2, 301: 2}
    assert table.iloc[22].dropna().to_dict() == {"file": "image 22", "outlier": False}


def test_the_number_of_groups_can_be_given():
    table = qfl.explore(TABLE, n_groups=8)
    assert table.group.nunique() == 8
    assert (pd.Series(KINDS)[ORDINARY].groupby(table.group).nunique() == 1).all()
    with pytest.raises(qfl.InputError, match="597 distinct images, too few for 700"):
        qfl.explore(TABLE, n_groups=700)


def test_many_blank_tiles_do_not_vouch_for_each_other():
    table = qfl.explore(np.vstack([TABLE[30:], np.full((80, 80), 2.0)]))
    assert np.flatnonzero(table.outlier).tolist() == list(range(570, 650))


def test_the_few_images_of_a_rare_kind_are_no_copies():
    assert qfl.explore(TABLE[320:566]).duplicate_of.count() == 0


def test_chance_neighbours_in_few_dimensions_are_no_copies():
    assert qfl.explore(random.normal(size=(1000, 6))).duplicate_of.count() <= 3


@pytest.mark.parametrize("table", [np.ones((1, 4)), np.ones((30, 4)), np.eye(2), np.eye(3, 1100)])
def test_the_least_archives_can_be_explored(table):
    found = qfl.explore(table)
    assert found.group.min() == 1
    assert not found.outlier.any()
    assert found.duplicate_of.count() == len(table) - len(np.unique(table, axis=0))


def ground(seed):
    noise = np.random.default_rng(seed).normal(size=(72, 72, 3))
    return (128 + 250 * ndimage.gaussian_filter(noise, (2, 2, 0))).clip(0, 255).astype(np.uint8)


def test_a_copy_lies_over_its_original_and_other_ground_does_not():
    original = miniature(ground(0)[:64, :64])
    for copy in ground(0)[3:67, 5:69], 1.3 * np.rot90(ground(0)[:64, 63::-1]), ground(0)[4:62, :58]:
        assert overlay_score(original, miniature(copy)) > 0.85
    assert overlay_score(original, miniature(ground(1)[:64, :64])) < 0.4
    assert overlay_score(original, miniature(np.full((9, 9, 2), np.nan))) == 0


def test_the_command_finds_a_turned_jpeg_copy_and_draws_it(qfl_command):
    Path("tiles").mkdir()
    for seed in range(30):
        Image.fromarray(ground(seed)[:64, :64]).save(f"tiles/{seed:02}.png")
    Image.fromarray(np.rot90(ground(7)[2:66, 1:65])).save("tiles/<b>copy.jpg", quality=95)
    qfl_command("scenes learn tiles -o codebook")
    qfl_command("scenes encode codebook tiles -o f.zarr")
    printed = qfl_command("scenes explore f.zarr -o t.csv --report t.html --groups 2 --workers 1")
    assert "31 images in 2 groups" in printed.out
    table, page = pd.read_csv("t.csv", index_col="file"), Path("t.html").read_text("utf-8")
    assert table.duplicate_of.dropna().to_dict() == {"tiles/<b>copy.jpg": "tiles/07.png"}
    assert page.partition('id="copies"')[2].count("<img") == 2
    assert "<b>copy" not in page
    labelled = json.loads(re.search(r"const files = (.*);", page)[1])
    assert set(labelled[1]) == set(table.index[(table.group == 2) & ~table.outlier])


def test_named_groups_train_a_model(qfl_command):
    files = np.array([f"={row}.tif" for row in range(600)], object)
    array = xr.DataArray(
        np.where(np.arange(600)[:, None] == 22, TABLE[0], TABLE),
        {"file": ("image", files)},
        ("image", "feature"),
    )
    array.to_dataset(name="x").to_zarr("e.zarr", consolidated=False)
    qfl_command("scenes explore e.zarr -o t.csv")
    Path("names.csv").write_text("Group;Name\n1;forest\n2;water\n3;\n4;forest\n")
    assert "1 outlier" in qfl_command("scenes name t.csv names.csv -o labels.csv").out
    assert (
        "2 classes from 458 images"
        in qfl_command("scenes train e.zarr -o m --labels labels.csv").out
    )
    labels = qfl.name_groups(qfl.explore("e.zarr"), {2: "water"})
    assert labels.file.tolist() == files[KINDS == 1].tolist()
    for names, message in [("9,a", "has no group 9"), ("1,a\n1,b", "twice"), ("1,", "names no")]:
        Path("names.csv").write_text(f"group,class\n{names}\n")
        with pytest.raises(qfl.InputError, match=message):
            qfl.name_groups("t.csv", "names.csv")

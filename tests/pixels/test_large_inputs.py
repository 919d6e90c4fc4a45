"""Rasters and labels that are far larger than what a job may hold."""

import tracemalloc
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest

import qfl_dask as qfl
from qfl_dask.features import profile, reconstruction, statistics
from qfl_dask.io.labels.layers import blocks_to_read
from qfl_dask.jobs import runner, tiling
from qfl_dask.jobs.blocks import blocks_of
from qfl_dask.jobs.culling import TaskSource
from qfl_dask.jobs.scratch import Scratch
from qfl_dask.pixels import label_sample
from qfl_dask.pixels.labelled import read_training_set
from tests.support import (
    GRID,
    fields,
    ground_box,
    small_recipe,
    write_shapes,
    write_tiff,
)

CUBE, TRUTH, LABELS = fields(bands=4)


def peak_mebibytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("preset", ["default", "reconstruction"])
def test_no_graph_grows_with_the_raster(preset, monkeypatch):
    model, sizes = small_recipe(preset).fit(CUBE, LABELS), []
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)

    def plan():
        huge = qfl.open_raster(da.zeros((4, 100_000, 100_000), "i2", chunks=(4, 256, 256)))
        last = blocks_of(model.predict(huge).data)
        source = TaskSource([last])
        for blocks in *runner.stages_of(last), last:
            first = [index for index, _ in zip(blocks.indices(), range(2000), strict=False)]
            sizes.append(len(next(runner._batches(source, blocks, first))[0]))
            source.layers[blocks.name] = [dict.fromkeys([])]  # as if it were stored

    assert peak_mebibytes(plan) < 50
    assert max(sizes) < 20 * max(runner._FEWEST_BLOCKS, 4 * runner.n_threads())


@pytest.mark.parametrize("preset", ["default", "reconstruction"])
def test_the_memory_of_a_map_does_not_follow_the_raster(preset, monkeypatch, tmp_path):
    model = small_recipe(preset).fit(CUBE, LABELS)
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)
    block = np.moveaxis(np.tile(CUBE, (6, 6, 1))[:256, :256], 2, 0).astype("f8")

    def peak(n_rows):
        cube = da.zeros((4, 256 * n_rows, 512), chunks=(4, 256, 256)).map_blocks(np.add, block)
        cube = qfl.open_raster(cube, band_axis="first")
        path = tmp_path / f"{n_rows}.zarr"
        with dask.config.set(scheduler="sync"):
            return peak_mebibytes(lambda: qfl.write_map(model.predict(cube), path))

    peak(1)  # loads the kernels
    assert peak(16) < peak(4) + 12 * 2 * block.nbytes / 2**20 / 4


def test_the_default_keeps_no_pixels_in_scratch(monkeypatch, tmp_path):
    model, saved, save = small_recipe("default").fit(CUBE, LABELS), [], Scratch.save
    monkeypatch.setattr(Scratch, "save", lambda *x: saved.extend(x[3].values()) or save(*x))
    qfl.write_map(model.predict(CUBE), tmp_path / "map.zarr")
    assert not saved
    qfl.write_map(small_recipe().fit(CUBE, LABELS).predict(CUBE), tmp_path / "other.zarr")
    assert saved


@pytest.mark.parametrize("group_side", [2, 4])
def test_borders_are_joined_in_a_tree_with_the_result_of_one_tile(
    group_side, monkeypatch, tmp_path
):
    kind, sizes = qfl.MorphologicalProfile(1, [1, 2, 5]).fit(CUBE), []
    monkeypatch.setattr(tiling, "TILE_SIZE", 64)
    expected = kind.transform(CUBE).values
    monkeypatch.setattr(tiling, "TILE_SIZE", 5)
    monkeypatch.setattr(reconstruction, "GROUP_SIDE", group_side)
    group = reconstruction.FloodedGroup
    monkeypatch.setattr(
        reconstruction, "FloodedGroup", lambda *x: sizes.append(len(x[0])) or group(*x)
    )
    np.testing.assert_array_equal(kind.transform(CUBE), expected)
    assert max(sizes) == group_side**2


@pytest.mark.parametrize(
    ("preset", "side", "most"), [("default", 256, 1 + 16), ("reconstruction", 16, 5 * 5 + 16)]
)
def test_training_reads_a_bounded_part_of_a_large_raster(preset, side, most, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", side)
    monkeypatch.setattr("qfl_dask.jobs.inputs._SMALL_BYTES", 0)
    monkeypatch.setattr(statistics, "MOST_TILES", 16)
    monkeypatch.setattr(profile, "MOST_TILES_TO_TRAIN_ON", 16)
    reads, tile = set(), np.pad(CUBE, [(0, 256), (0, 256), (0, 0)], "wrap")[:256, :256]

    def read(block, block_id):
        reads.add(block_id)
        y, x = (np.arange(side) + side * at for at in block_id[:2])
        return tile[y % 256][:, x % 256]

    shape = 12 * side, 12 * side
    cube = da.zeros((*shape, 4), chunks=(side, side, 4)).map_blocks(read, meta=CUBE[:0])
    labels = da.pad(
        da.from_array(LABELS), [(0, a - b) for a, b in zip(shape, LABELS.shape, strict=True)]
    )
    model = small_recipe(preset).fit(cube, labels.rechunk(4 * side))
    assert len(reads) <= most  # of 144
    assert np.mean(model.predict(CUBE).values == TRUTH) > 0.95


def test_large_classes_are_subsampled_alike_for_any_chunks(monkeypatch):
    monkeypatch.setattr(label_sample, "SAMPLE_SIZE", 2000)
    labels = np.where(np.arange(200) < 150, 1, 2) * np.ones((100, 1), int)
    labels[50, :30] = 3
    cube = qfl.open_raster(labels[..., None] + np.zeros(2))
    sets = [
        read_training_set([(cube, qfl.open_labels(da.from_array(labels, chunks)))], 0, 100)
        for chunks in (37, 200)
    ]
    np.testing.assert_array_equal(*(x.pixels.positions for x in sets))
    pixels, counts = sets[0].pixels, Counter(sets[0].pixels.classes.tolist())
    assert counts == {1: pytest.approx(1500, 0.1), 2: pytest.approx(500, 0.15), 3: 30}
    assert sum(sets[0].left_out.values()) == labels.size - len(pixels)
    assert len(set(pixels.regions)) <= 5


def test_millions_of_labels_train_with_a_cap_on_each_class(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)
    labels = da.broadcast_to(da.arange(1500, chunks=256) // 750 + 1, (1500, 1500)).rechunk(256)
    model = qfl.PixelClassifier([qfl.Spectrum()], qfl.RotationEnsemble(n_estimators=2))
    cube = labels[..., None].astype("u1")
    assert peak_mebibytes(lambda: model.fit(cube, labels, per_class=1000)) < 100
    assert model.class_counts_.tolist() == [1000, 1000]


@pytest.mark.parametrize("hidden_by", ["nodata", "weight"])
def test_a_class_that_is_mostly_unusable_still_gives_its_pixels(hidden_by, monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)
    monkeypatch.setattr(label_sample, "SAMPLE_SIZE", 2000)
    labels = np.where(np.arange(300) < 150, 1, 2) * np.ones((200, 1), int)
    is_hidden = labels == 2
    is_hidden[:5, -5:] = False
    cube = np.where(is_hidden & (hidden_by == "nodata"), np.nan, labels)[..., None]
    weights = 1.0 - is_hidden if hidden_by == "weight" else None
    model = qfl.PixelClassifier([qfl.Spectrum()], qfl.RotationEnsemble(n_estimators=1))
    model.fit(cube, labels, weights, per_class=100)
    assert model.class_counts_.tolist() == [100, 25]
    assert sum(model.left_out_.values()) == labels.size - 125


def test_evaluation_samples_enough_of_a_small_class(monkeypatch):
    monkeypatch.setattr(tiling, "TILE_SIZE", 256)
    monkeypatch.setattr(label_sample, "SAMPLE_SIZE", 5000)
    labels = np.where(np.arange(300) < 20, 1, 2) * np.ones((200, 1), int)
    model = qfl.PixelClassifier([qfl.Spectrum()], qfl.RotationEnsemble(n_estimators=1))
    result = qfl.evaluate_pixels(labels[..., None], labels, model=model, per_class=1500, repeats=1)
    assert result["training_pixels"] == {"1": 1500, "2": 1500}


def test_only_blocks_that_a_shape_reaches_are_read_until_the_labels_change(tmp_path):
    write_tiff(cube := tmp_path / "wide.tif", np.zeros((3000, 5000, 1), np.uint8), **GRID)
    boxes = [ground_box(9, 9, 20, 20), ground_box(2100, 4090, 2110, 4100)]
    write_shapes(shapes := tmp_path / "fields.gpkg", boxes, crop=[1, 2])
    labels = qfl.open_labels(shapes, like=cube, field="crop")
    assert blocks_to_read(labels) == [(0, 0), (2, 3), (2, 4)]
    labels[2999, 0] = 2
    assert len(blocks_to_read(labels)) == 15


def test_points_are_kept_when_the_large_polygons_of_their_class_are_subsampled(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(label_sample, "SAMPLE_SIZE", 2000)
    cube = qfl.open_raster(write_tiff(tmp_path / "cube.tif", np.ones((200, 200, 2), "u1"), **GRID))
    shapes = [ground_box(0, 0, 150, 100), ground_box(0, 100, 150, 200)]
    shapes += [ground_box(180, x, 181, x + 1).centroid for x in range(0, 200, 10)]
    write_shapes(tmp_path / "labels.gpkg", shapes, label=[1, 2] + [1] * 20)
    pixels = read_training_set(
        [(cube, qfl.open_labels(tmp_path / "labels.gpkg", like=cube))], 0, 100
    ).pixels
    assert len(pixels) < 3000
    assert np.sum(pixels.y == 180) == 20


def test_drawn_patches_are_a_sample_each_and_a_map_is_held_out_by_squares():
    y, x = np.indices((120, 120))
    classes, cube = (
        1 + (y // 30 + x // 30) % 2,
        qfl.open_raster(np.ones((120, 120, 1)), band_axis="last"),
    )
    counts = [
        len(set(read_training_set([(cube, qfl.open_labels(classes * drawn))], 0).pixels.units))
        for drawn in ((y % 30 < side) & (x % 30 < side) for side in (5, 28, 30))
    ]
    assert counts == [16, 36, 36]


def test_polygons_that_make_a_map_train_as_its_raster_does_and_a_few_stay_apart(tmp_path):
    cube, truth, _ = fields()
    cube = qfl.open_raster(write_tiff(tmp_path / "cube.tif", cube, **GRID))
    corners = [(y, x) for y in range(0, 45, 15) for x in range(0, 50, 13)]
    boxes = [ground_box(y, x, y + 15, x + 13) for y, x in corners]
    classes = [truth[corner] for corner in corners]

    def units(labels):
        return read_training_set([(cube, qfl.open_labels(labels, like=cube))], 0).pixels.units

    whole = write_shapes(tmp_path / "whole.gpkg", boxes, **{"class": classes})
    some = write_shapes(tmp_path / "some.gpkg", boxes[:4], **{"class": classes[:4]})
    np.testing.assert_array_equal(units(whole), units(truth))
    assert len(set(units(some))) == 4

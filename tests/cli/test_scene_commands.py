import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

from qfl_dask.cli.computing import Computing
from qfl_dask.io.stores import FORMAT_VERSION
from tests.support import CLASSES, write_tiff

FLAGS = "--words 24 --patches 3000 --passes 2"


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def read_json(path):
    return json.loads(Path(path).read_text())


def test_every_command_gives_what_python_gives(qfl_command, where, folder, features, classifier):
    qfl_command("ingest", folder, "-o images.zarr", where)
    qfl_command("scenes learn images.zarr -o codebook", FLAGS, where)
    printed = qfl_command("scenes encode codebook", folder, "-o features.zarr", where)
    assert "Encoding" in printed.err
    assert printed.out == "Wrote features.zarr: 24 images, 24 features.\n"
    stored = xr.open_zarr("features.zarr", consolidated=False).features
    xr.testing.assert_equal(stored, features.transform(folder).drop_vars("feature"))

    expected = classifier.classify(folder).compute()
    sources = [("features.zarr",), (folder, "--codebook codebook"), ("images.zarr", FLAGS)]
    for source in sources:
        qfl_command("scenes train", *source, "-o model --overwrite", where)
        qfl_command("predict model", source[0], "-o labels.csv --overwrite", where)
        rows = read_csv("labels.csv")
        assert [row["file"] for row in rows] == expected.file.values.tolist()
        assert [row["label"] for row in rows] == expected.label.values.tolist()
        confidences = [float(row["confidence"]) for row in rows]
        np.testing.assert_allclose(confidences, expected.confidence, atol=1e-4)

    for source in ("features.zarr",), (folder, FLAGS, "--preset paper"):
        qfl_command("scenes evaluate", *source, "--repeats 2 --json r.json --overwrite", where)
        for measure in "overall_accuracy", "average_accuracy", "kappa":
            assert read_json("r.json")[measure] == {"mean": 1, "std": 0, "values": [1, 1]}


def test_info_describes_folders_stores_and_models(qfl_command, folder, classifier):
    classifier.save("model")
    qfl_command("scenes encode model", folder, "-o features.zarr")
    qfl_command("ingest", folder, "-o images.zarr")
    found = {}
    for path in folder, "images.zarr", "features.zarr", "model":
        assert "bands: 3" in qfl_command("info", path, "--json info.json --overwrite").out
        found[path] = read_json("info.json")
    assert found[folder] | {"format": FORMAT_VERSION} == found["images.zarr"]
    assert (
        found[folder]["classes"] == found["features.zarr"]["classes"] == dict.fromkeys(CLASSES, 8)
    )
    assert found["model"]["classes"] == list(CLASSES)
    assert found["model"]["settings"]["n_words"] == 24


def test_a_failure_leaves_no_output(qfl_command, where, own_folder, features, tmp_path):
    features.save("codebook")
    cut = own_folder / "rows" / "rows5.tif"
    cut.write_bytes(cut.read_bytes()[:900])
    with pytest.raises(SystemExit, match=r"rows5.tif cannot be read: it is truncated"):
        qfl_command("scenes train images --codebook codebook -o model", where)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["codebook", "images"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("scenes train images/rows -o new", "images/rows has no labels"),
        ("scenes train images/r*/*.tif -o new", "single class, 'rows'"),
        ("scenes learn empty -o new", "empty holds no images"),
        ("scenes learn images -o model", "model exists and is not a qfl codebook store"),
        ("scenes train images -o model", "model exists. Choose another name"),
        ("scenes learn images -o new --grid 2by2", "--grid must be like 2 or 2x3"),
        ("scenes train images -o new --codebook model --words 99", "has n_words = 24"),
        ("scenes evaluate images --train-fraction 80", "must lie between 0 and 1"),
        ("predict images images -o new.csv", "images is not a store that qfl wrote"),
        ("predict model grey.tif -o new.csv", "grey.tif has 1 band.* learned on 3"),
        ("predict model images -o new.tif", "new.tif must end in .csv"),
        (
            "predict model images -o new.csv --scheduler-file none --scheduler-timeout 1",
            "none does not exist",
        ),
        ("predict model images -o grey.tif/new.csv", "grey.tif"),
    ],
)
def test_a_mistake_gets_a_short_message(qfl_command, own_folder, classifier, command, message):
    classifier.save("model")
    Path("empty").mkdir()
    write_tiff(Path("grey.tif"), np.ones((9, 9, 1), np.uint8))
    with pytest.raises(SystemExit, match=message):
        qfl_command(command)


@pytest.mark.integration
def test_worker_processes_report_a_mistake_without_a_traceback(own_folder, tmp_path):
    (own_folder / "rows" / "rows7.tif").write_text("not an image")
    command = ["scenes", "learn", "images", "-o", "out", "--processes", "--workers", "2"]
    result = subprocess.run(
        [sys.executable, "-m", "qfl_dask", *command], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "rows7.tif cannot be read" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"}


def test_threads_open_no_port_and_processes_listen_on_loopback_only(qfl_command):
    before = listening()
    with Computing().session():
        assert listening() == before
    with Computing(processes=True, workers=1).session():
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}

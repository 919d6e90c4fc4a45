import json
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import qfl_dask as qfl
from qfl_dask.reproduce import pixels, published, scenes
from tests.support import CLASSES, fields, texture

SMALL = "--words 12 --patches 2000 --json r.json --report r.html"


@pytest.fixture(autouse=True)
def _short_sweeps(monkeypatch):
    monkeypatch.setattr(scenes, "_DIMENSIONS", {"QPCA": (4, 20), "RGB PCA": (4,)})
    monkeypatch.setattr(pixels, "_SWEEPS", {"per_class": ("Pixels", (10, 20))})


def test_uc_merced_gives_what_evaluate_does(qfl_command, own_folder, where):
    for number, file in enumerate(sorted(own_folder.glob("*/*"))[::3]):  # so that some are wrong
        file.rename(own_folder / CLASSES[number % 3] / file.name)
    printed = qfl_command("reproduce ucmerced images --repeats 2", SMALL, where).out
    assert "[91.52 ± 0.90]" in printed
    assert "[88]" in printed
    assert "NOT the paper's data" in printed
    model = qfl.SceneClassifier(qfl.QuaternionFeatures(12, n_patches=2000))
    expected = qfl.evaluate_scenes("images", model=model, repeats=2)["overall_accuracy"]
    assert json.loads(Path("r.json").read_text())["whitened"]["QPCA"] == expected
    assert "<h2>Figure 2</h2>" in Path("r.html").read_text("utf-8")


def test_stl10_learns_from_the_unlabelled_set_and_trains_on_each_fold(qfl_command):
    random = np.random.default_rng(0)
    for name, count in ("train", 12), ("test", 6), ("unlabeled", 3):
        images = np.array([texture(CLASSES[i % 3], random, 96, 96) for i in range(count)])
        images.transpose(0, 3, 2, 1).tofile(f"{name}_X.bin")
        if name != "unlabeled":
            (np.arange(count, dtype=np.uint8) % 3 + 1).tofile(f"{name}_y.bin")
    Path("fold_indices.txt").write_text("0 1 2 3 4 5\n6 7 9 10\n")  # the second lacks a class
    assert "[60.77 ± 0.55]" in qfl_command("reproduce stl10 . --only tables", SMALL).out
    found = json.loads(Path("r.json").read_text())
    assert found["whitened"]["QPCA"]["values"] == pytest.approx([1, 2 / 3])
    assert found["settings"]["grid"] == 2
    Path("unlabeled_X.bin").unlink()
    with pytest.raises(SystemExit, match=r"unlabeled_X\.bin does not exist"):
        qfl_command("reproduce stl10 .")


def test_salinas_gives_what_evaluate_does(qfl_command, where):
    cube, truth, _ = fields()
    cube += np.random.default_rng(0).integers(0, 9000, cube.shape, np.int16)
    savemat("Salinas_corrected.mat", {"salinas_corrected": cube})
    with pytest.raises(SystemExit, match=r"Salinas_gt\.mat"):
        qfl_command("reproduce salinas .")
    savemat("Salinas_gt.mat", {"salinas_gt": truth})
    printed = qfl_command(
        "reproduce salinas . --repeats 1 --json r.json --report r.html", where
    ).out
    assert "NOT the paper's data" in printed
    found = json.loads(Path("r.json").read_text())
    model = qfl.PixelClassifier.from_preset("paper", profile_components=4, radii=range(1, 26))
    expected = qfl.evaluate_pixels(cube, truth, model=model, per_class=10, repeats=1)
    assert expected["overall_accuracy"]["mean"] < 1
    assert found["methods"]["MLPA"]["kappa"] == expected["kappa"]
    assert found["methods"]["Parallel"]["kappa"] == expected["baselines"]["parallel"]["kappa"]
    assert found["sweeps"]["per_class"]["MLPA"]["10"] == expected["overall_accuracy"]
    assert "<h2>Figure 2(a)</h2>" in Path("r.html").read_text("utf-8")


def test_the_published_classes_average_to_the_published_average():
    def row(measure):
        return list(map(float, published.pixel_figures("indian-pines", measure).values()))

    classes = np.mean([row(str(number)) for number in range(1, 17)], axis=0)
    np.testing.assert_allclose(classes, row("average_accuracy"), atol=0.02)

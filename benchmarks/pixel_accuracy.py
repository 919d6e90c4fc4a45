"""The default pixel preset beside `paper` and plain baselines, on the same splits.

python benchmarks/pixel_accuracy.py DATA [NAME...]      (DATA is the folder of QFL_TEST_DATA)
"""

import sys
import tempfile
from pathlib import Path

import harness  # noqa: F401 (it sets up BLAS)  # isort: split
import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qfl_dask as qfl
from qfl_dask.io.samples import indian_pines


class TunedSVM(ClassifierMixin, BaseEstimator):
    """An RBF SVM on scaled columns, with C and gamma chosen on at most 600 of the rows."""

    def __init__(self, random_state=0):
        self.random_state = random_state

    def fit(self, table, classes):
        self.scaler_ = StandardScaler().fit(table)
        table = self.scaler_.transform(table)
        rows = np.random.default_rng(self.random_state).permutation(len(table))[:600]
        grid = {"C": [1, 30, 1000], "gamma": np.array([0.1, 1, 4]) / table.shape[1]}
        search = GridSearchCV(SVC(), grid, cv=KFold(3), refit=False).fit(table[rows], classes[rows])
        self.svm_ = SVC(**search.best_params_).fit(table, classes)
        self.classes_ = self.svm_.classes_
        return self

    def predict(self, table):
        return self.svm_.predict(self.scaler_.transform(table))


COMPARED = {
    "default": qfl.PixelClassifier(),
    "random forest on spectra": qfl.PixelClassifier([qfl.Spectrum()], RandomForestClassifier()),
    "RBF SVM on spectra": qfl.PixelClassifier([qfl.Spectrum()], TunedSVM()),
}
VARIANTS = {"paper": qfl.PixelClassifier.from_preset("paper")}
PROTOCOLS = {
    "random": {"split": "random", "per_class": 10},
    "spatial": {"split": "spatial", "per_class": 10, "repeats": 30},
    "spatial, all labels": {"split": "spatial"},
}


def data_sets(folder):
    jasper = loadmat(folder / "jasper-ridge/Jasper.mat")
    salinas = (folder / f"salinas-a/SalinasA_{name}.mat" for name in ("corrected", "gt"))
    yield "Indian Pines", *indian_pines()
    with tempfile.TemporaryDirectory() as work:
        samples = qfl.sample_data(f"{work}/samples")
        yield "Indian Pines by polygons", samples / "cube.tif", samples / "fields.gpkg"
    yield "Salinas-A", *salinas
    yield (
        "Jasper Ridge",
        jasper["Y"].T.reshape(100, 100, 198, order="F"),
        jasper["S_GT"].argmax(2) + 1,
    )
    yield (
        "Historical map",
        *(folder / "historical-map" / x for x in ("map_compress.tif", "train.gpkg")),
    )


def main():
    for name, cube, labels in data_sets(Path(sys.argv[1])):
        if sys.argv[2:] and name not in sys.argv[2:]:
            continue
        results = {}
        for split, protocol in PROTOCOLS.items():
            column = results[split] = {}
            for method, model in (COMPARED | (VARIANTS if "per_class" in protocol else {})).items():
                found = qfl.evaluate_pixels(cube, labels, model=model, **protocol)
                column[method] = 100 * found["overall_accuracy"]["mean"]
            by_position = found["baselines"]["position only"]
            column["position only"] = 100 * by_position["overall_accuracy"]["mean"]
        print(name, pd.DataFrame(results).round(1).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()

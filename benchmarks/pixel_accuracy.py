"""The default pixel preset beside `paper`, plain baselines and its ablations, on the same splits.

python benchmarks/pixel_accuracy.py DATA [NAME...]      (DATA is the folder of QFL_TEST_DATA)
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import harness  # noqa: F401 (it sets up BLAS)  # isort: split
import numpy as np
import pandas as pd
from qfl_dask.pixels.training import preset_recipe
from scipy.io import loadmat
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qfl_dask as qfl
from qfl_dask.evaluation.pixels import evaluate_table
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.io.samples import indian_pines
from qfl_dask.pixels.labelled import read_labelled
from qfl_dask.pixels.table import gather_table

DEFAULT = preset_recipe("default")
RECIPES = {
    "default": DEFAULT,
    "paper": preset_recipe("paper"),
    "no spectrum": replace(DEFAULT, kinds=DEFAULT.kinds[1:]),
    "no edge-aware scales": replace(DEFAULT, kinds=DEFAULT.kinds[::2]),
    "no profile": replace(DEFAULT, kinds=DEFAULT.kinds[:2]),
    "no choice of scale": preset_recipe("default", weights=[1] * 6),
    "PCA rotations": preset_recipe("default", rotation="pca"),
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


def plain_baselines(table, targets, training, tested, seed):
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(training))
    for name, planes in (
        ("spectra", np.concatenate(table.labelled.spectra)),
        ("our features", table.planes),
    ):
        forest = RandomForestClassifier(100, random_state=seed).fit(planes[rows], targets[rows])
        yield f"random forest on {name}", forest.predict(planes[tested])
        planes = StandardScaler().fit(planes[rows]).transform(planes)
        grid = {"C": [1, 30, 1000], "gamma": np.array([0.1, 1, 4]) / planes.shape[1]}
        search = GridSearchCV(SVC(), grid, cv=KFold(3), refit=False)
        best = search.fit(planes[rows[:600]], targets[rows[:600]]).best_params_
        yield (
            f"RBF SVM on {name}",
            SVC(**best).fit(planes[rows], targets[rows]).predict(planes[tested]),
        )


def main():
    results = {}
    for name, source, labels in data_sets(Path(sys.argv[1])):
        if sys.argv[2:] and name not in sys.argv[2:]:
            continue
        cube = qfl.open_raster(source)
        labelled = read_labelled([(cube, qfl.open_labels(labels, like=cube))])
        protocols = {"random": Protocol("random", 10), "spatial": Protocol("spatial", 10, 3)}
        protocols["spatial, all labels"] = Protocol("spatial")
        for method, recipe in RECIPES.items():
            table = gather_table(labelled, recipe.kinds)
            for split, protocol in protocols.items():
                if method != "default" and not protocol.per_class:
                    continue
                baselines = plain_baselines if method == "default" else lambda *_: ()
                found = evaluate_table(table, recipe, protocol, baselines)
                column = results.setdefault((name, split), {})
                column[method] = 100 * found["overall_accuracy"]["mean"]
                if method == "default":
                    each = found["baselines"].items()
                    column |= {x: 100 * y["overall_accuracy"]["mean"] for x, y in each}
                    error, spread = (
                        found["calibration"]["expected_error"],
                        found["overall_accuracy"]["std"],
                    )
                    print(
                        name,
                        split,
                        f"± {100 * spread:.1f}; calibration {error:.3f};",
                        found["not_assessed"],
                    )
        print(pd.DataFrame(results)[name].round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()

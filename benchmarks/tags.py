"""Several tags an image beside a frozen network, and one kind of thing from examples of it alone.

python benchmarks/tags.py tags UCM LandUse_Multilabeled.txt
python benchmarks/tags.py kind EUROSAT

The settings were chosen on sample 1 of few_labels.py, whose images are left out here.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import harness  # isort: split

import numpy as np
import pandas as pd
from few_labels import NETWORKS, archive, encoded, network_rows
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

import qfl_dask as qfl
from qfl_dask.evaluation.metrics import calibration

COUNTS = 42, 105, 210, 504


def by_ridge(table, tags, known):
    """The usual way with a frozen network: ridge regression on its rows."""
    products, shares = table @ table[known].T, tags[known].mean(axis=0)
    duals = np.linalg.solve(products[known] + 0.3 * np.eye(known.sum()), tags[known] - shares)
    return products @ duals + shares


def by_qfl(table, tags, known):
    model = qfl.SceneClassifier().fit(table, np.where(known[:, None], tags, np.nan))
    return model.classify(table).compute()


def measure_tags(folder, table, work, draws):
    files, _ = archive(folder, 30, 0)
    tags = pd.read_csv(table, sep="\t", index_col=0).loc[[Path(x).stem for x in files]].to_numpy()
    store, network = encoded(files, work)[0], network_rows(NETWORKS[0], files)
    print("labelled: mean average precision of the default, of DINOv2 with ridge and with qfl's")
    print("classifier; then the default's precision, recall, calibration error and unclassified")
    for count in COUNTS:
        rows = []
        for seed in range(draws):
            known = np.random.default_rng([count, seed]).permutation(len(files)) < count
            result, truth = by_qfl(store, tags, known).isel(image=~known), tags[~known]
            is_novel = result.novelty.values > 1
            scores = (
                result.probability.values * ~is_novel[:, None],  # an unclassified image is a miss
                by_ridge(network, tags, known)[~known],
                by_qfl(network, tags, known).probability.values[~known],
            )
            seen = tags[known].any(axis=0) & truth.any(axis=0)
            row = [average_precision_score(truth[:, seen], x[:, seen]) for x in scores]
            row += precision_recall_fscore_support(truth, result.prediction, average="micro")[:2]
            error = calibration(result.probability.values.ravel(), truth.ravel())["expected_error"]
            rows.append([*row, error, is_novel.mean()])
        print(f"{count:4}", np.round(100 * np.mean(rows, axis=0), 1), flush=True)


def measure_kind(folder, work):
    files, classes = archive(folder, 200, 0)
    is_new = ~np.isin(files, archive(folder, 40, 1)[0])
    store, classes = encoded(np.array(files)[is_new].tolist(), work)[0], classes[is_new]
    print("share of the archive, examples: precision, recall and F1, as means over the classes")
    for share, count in (0.01, 5), (0.01, 20), (0.3, 5), (0.3, 20):
        rows, random = [], np.random.default_rng(count)
        for name in np.unique(classes):
            own, others = (
                random.permutation(np.flatnonzero((classes == name) == x)) for x in (1, 0)
            )
            n_hidden = min(len(own) - count, round(1000 * share))
            others = others[: round(n_hidden * (1 - share) / share)]
            table = store[np.r_[own[: count + n_hidden], others]]
            model = qfl.SceneClassifier().fit(table, [name] * count + [""] * (len(table) - count))
            found = model.predict(table[count:]).values == name
            truth = np.arange(len(found)) < n_hidden
            options = {"average": "binary", "zero_division": 0}
            rows.append(precision_recall_fscore_support(truth, found, **options)[:3])
        print(f"{share:4.0%} {count:3}", np.round(100 * np.mean(rows, axis=0)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tags", "kind"])
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    harness.describe_machine()
    logging.getLogger("qfl_dask").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as work:
        if arguments.what == "tags":
            return measure_tags(*arguments.paths, work, arguments.draws)
        return measure_kind(*arguments.paths, work)


if __name__ == "__main__":
    main()

"""Compare readings of the paper on validation images that no test split ever holds.

    python benchmarks/scene_settings.py UCMERCED [NAME=VALUE[,NAME=VALUE...]]...

The five splits of seed 0 leave about a third of the images out of every test set. A codebook is
learned on those, without labels, and they are split 80/20 twenty times, alike for every reading.
"""

import argparse
import ast

import numpy as np

import qfl_dask as qfl
from qfl_dask.evaluation.scenes import stratified_splits
from qfl_dask.io.images.opening import as_collection
from qfl_dask.scenes.labels import find_labelled

READINGS = [
    *(f"variance_floor=10,epsilon={epsilon}" for epsilon in (0.01, 0.1, 1, 3, 10)),
    *(f"variance_floor=100,epsilon={epsilon}" for epsilon in (1, 3, 10)),
    "z_score='real'",
    "basis='rgb',epsilon=0.3",
    *(f"n_components=5,z_score='{z_score}'" for z_score in ("component", "real")),
]


def parse(reading):
    pairs = (pair.split("=") for pair in reading.split(","))
    return {name: ast.literal_eval(value) for name, value in pairs}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("readings", nargs="*", default=READINGS)
    arguments = parser.parse_args()

    images = as_collection(arguments.images)
    targets = find_labelled(images.labels, len(images), images.source).targets
    never_tested = np.all(list(stratified_splits(targets, 0.8, repeats=5, seed=0)), axis=0)
    validation = images.take(np.flatnonzero(never_tested))
    print(f"{len(validation)} validation images")
    for reading in arguments.readings:
        features = qfl.QuaternionFeatures(**parse(reading)).fit(validation)
        model = qfl.SceneClassifier(features, random_state=1)
        result = qfl.evaluate_scenes(validation, model=model, repeats=20)
        print(f"{reading:<50} {100 * result['overall_accuracy']['mean']:.1f}%", flush=True)


if __name__ == "__main__":
    main()

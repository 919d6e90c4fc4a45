"""The default's map of ground that nobody labelled, beside what an analyst would do instead.

python benchmarks/new_ground.py DATA [--seeds N] [--first-seed N] [--protocol NAME] [--ablations]

DATA is the folder of QFL_TEST_DATA.
A score is the mean of overall accuracy and macro F1, in percent. An unclassified pixel is a miss.
"""

import argparse
import itertools
from pathlib import Path

import harness  # noqa: F401 (it sets up BLAS)  # isort: split
import numpy as np
import pandas as pd
from labelled_scenes import PROTOCOLS, classify, scenes
from scipy import ndimage
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qfl_dask as qfl

MOST_ROWS = 1500  # that a baseline trains on
KINDS = qfl.PixelClassifier.from_preset("default").kinds
ABLATIONS = {
    **{
        f"no {type(kind).__name__}": qfl.PixelClassifier([x for x in KINDS if x is not kind])
        for kind in KINDS[1:]
    },
    "trees": qfl.PixelClassifier(ensemble=qfl.RotationEnsemble()),
}


def as_table(planes):
    return np.nan_to_num(planes).reshape(len(planes), -1).T


def blurred(cube):
    """The bands; and the local means and deviations of ten components at most, at four scales."""
    bands = as_table(cube - np.nanmean(cube, axis=(1, 2), keepdims=True))
    few = PCA(10, random_state=0).fit(bands[::7]).transform(bands) if len(cube) > 10 else bands
    planes, tables = few.T.reshape(-1, *cube.shape[1:]), [bands]
    for sigma in 1, 2, 4, 8:
        mean, square = (ndimage.gaussian_filter(x, sigma, axes=(1, 2)) for x in (planes, planes**2))
        tables += [as_table(mean), as_table(np.sqrt(np.maximum(square - mean**2, 0)))]
    return np.hstack(tables)


def smoothed_forest(forest, spectra, shape, tested):
    """The forest's class once its probabilities are summed over 5×5 pixels."""
    offsets = np.argwhere(np.ones((5, 5))) - 2
    around = np.column_stack(np.unravel_index(tested, shape))[:, None] + offsets
    indices = np.ravel_multi_index(around.reshape(-1, 2).T, shape, mode="clip")
    sums = forest.predict_proba(spectra[indices]).reshape(len(tested), 25, -1).sum(axis=1)
    return forest.classes_[sums.argmax(axis=1)]


def baselines(cube, blurs, labels, tested):
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels))[:MOST_ROWS]
    spectra, found = as_table(cube), {}
    methods = {
        "forest": (forest := RandomForestClassifier(60, random_state=0), spectra),
        "SVM": (make_pipeline(StandardScaler(), SVC(C=100)), spectra),
        "discriminant": (LinearDiscriminantAnalysis("lsqr", shrinkage="auto"), spectra),
        "forest on blurs": (RandomForestClassifier(60, random_state=0), blurs),
    }
    for name, (method, table) in methods.items():
        found[name] = method.fit(table[rows], labels.flat[rows]).predict(table[tested])
    return found | {"smoothed forest": smoothed_forest(forest, spectra, labels.shape, tested)}


def score(truth, found):
    macro_f1 = f1_score(truth, found, labels=np.unique(truth), average="macro")
    return 100 * (np.mean(found == truth) + macro_f1) / 2


def trial(scene, blurs, labels, tested, variants):
    truth, mapped = scene.truth.flat[tested], classify(scene.cube, labels)
    found = {"default": mapped["map"].values.flat[tested]}
    found |= {
        k: classify(scene.cube, labels, x)["map"].values.flat[tested] for k, x in variants.items()
    }
    found |= baselines(scene.cube, blurs, labels, tested)
    gap = mapped["confidence"].values.flat[tested].mean() - np.mean(found["default"] == truth)
    declined = np.mean(found["default"] == mapped["map"].attrs["unclassified"])
    scores = {name: score(truth, answers) for name, answers in found.items()}
    return scores | {"overconfidence": 100 * gap, "unclassified": 100 * declined}


def headline(trials, baseline):
    """The mean scores over the scenes, and how far other draws of labels would move them."""
    trials = trials.assign(lead=trials["default"] - trials[baseline])
    by_scene = trials.groupby("scene")[["default", baseline, "lead"]]
    errors = np.sqrt(np.square(by_scene.sem()).sum(skipna=False)) / by_scene.ngroups
    each = (f"{name} {x:.1f} ± {errors[name]:.1f}" for name, x in by_scene.mean().mean().items())
    return f"Means, with their standard errors: {'; '.join(each)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--protocol", choices=PROTOCOLS, help="Only this one.")
    parser.add_argument("--ablations", action="store_true")
    given = parser.parse_args()
    variants, rows = ABLATIONS if given.ablations else {}, []
    protocols = [given.protocol] if given.protocol else PROTOCOLS
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    for name, scene in scenes(given.data):
        blurs = blurred(scene.cube)
        for protocol, seed in itertools.product(protocols, seeds):
            labels, tested = scene.draw(protocol, seed)
            if len(np.unique(labels[labels > 0])) > 1:
                found = trial(scene, blurs, labels, tested, variants)
                rows.append({"protocol": protocol, "scene": name} | found)
    for protocol, trials in pd.DataFrame(rows).groupby("protocol", sort=False):
        table = trials.groupby("scene", sort=False).mean(numeric_only=True)
        others = table.drop(columns=["default", *variants, "overconfidence", "unclassified"])
        table["best baseline"] = others.max(axis=1)
        leads = table[["default", *variants]].mean() - others.mean().max()
        print(f"\n{protocol}\n{table.round(1).to_string()}")
        print(headline(trials, others.mean().idxmax()))
        print(f"Lead over the best single baseline: {leads.round(1).to_dict()}")
        print(f"On the worst scene: {(table['default'] - table['best baseline']).min():+.1f}")
        print(f"Confidence is off by {table['overconfidence'].abs().mean():.1f}")


if __name__ == "__main__":
    main()

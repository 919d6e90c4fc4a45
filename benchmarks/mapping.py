"""`qfl predict` against the usual pipeline, with the paper's settings, from file to file.

python benchmarks/mapping.py [--side 1024] [--striped] [--exact-disks] [--no-peer]
"""

import argparse
import pickle
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import harness  # isort: split

import dask
import numpy as np
from mosaic import write_mosaic

import qfl_dask as qfl
from qfl_dask.estimators import members as ensemble
from qfl_dask.evaluation.splits import draw_per_class
from qfl_dask.io.samples import indian_pines
from qfl_dask.kernels.forest import Forest

PEER = Path(__file__).with_name("usual_mapper.py")


def train(work):
    """Train on ten labels a class, and give the peer scikit-learn's own trees of the same model."""
    cube, truth = map(np.load, indian_pines())
    labels = np.zeros_like(truth)
    known = truth[truth > 0]
    labels[truth > 0] = known * draw_per_class(known - 1, 10, np.random.default_rng(0))
    grown, convert = {}, ensemble.as_arrays

    def remember(tree):
        arrays = convert(tree)
        grown[arrays.thresholds.tobytes()] = tree
        return arrays

    with (
        patch.object(ensemble, "as_arrays", remember),
        patch.object(Forest, "of", wraps=Forest.of) as fold,
        dask.config.set(scheduler="sync"),
    ):
        model = qfl.PixelClassifier.from_preset("paper").fit(cube.astype(np.int16), labels)
    model.save(work / "model")

    # The trees were grown on features. The peer reads the planes that those are mixed from.
    (feature_centre, rotations, arrays), mixing = fold.call_args.args, model.stack_.mixing.toarray()
    centre = np.linalg.lstsq(mixing, feature_centre)[0]
    trees, rows = [], []
    for rotation, tree in zip(
        rotations, (grown[x.thresholds.tobytes()] for x in arrays), strict=True
    ):
        used = np.unique(tree.tree_.feature[tree.tree_.feature >= 0])
        trees.append((tree, slice(len(rows), len(rows) + len(used)), used))
        rows += list(rotation[used] @ mixing)
    profile = model.kinds_[2]
    numbers = {"centre": centre, "rotation": np.transpose(rows), "axes": profile.axes}
    numbers = {
        name: x.astype("f4") for name, x in (numbers | {"band_means": profile.centre}).items()
    }
    plain = {"trees": trees, "classes": model.classes_, "radii": profile.radii}
    (work / "model.pickle").write_bytes(pickle.dumps(numbers | plain))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--striped", action="store_true", help="GDAL's default layout, not tiles")
    parser.add_argument("--exact-disks", action="store_true", help="a slower peer, to compare maps")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        write_mosaic(work / "cube.tif", arguments.side, tiled=not arguments.striped)
        train(work)
        command = (
            "predict",
            work / "model",
            work / "cube.tif",
            "-o",
            work / "ours.tif",
        )
        harness.qfl(*command)  # fills the kernel cache, and the disk cache for both sides
        ours, peak = harness.qfl(*command)
        print(f"{arguments.side}×{arguments.side}×200. qfl predict: {ours:.2f} s, {peak:.0f} MiB")
        if not arguments.no_peer:
            peer_command = PEER, work / "model.pickle", work / "cube.tif", work / "peer.tif"
            disks = "exact" if arguments.exact_disks else "crosses"
            run_peer = partial(harness.run, *peer_command, harness.CORES, disks)
            ours, (peer, peak) = harness.qfl_around(run_peer, *command)
            same = qfl.open_raster(work / "ours.tif") == qfl.open_raster(work / "peer.tif")
            print(
                f"usual pipeline: {peer:.1f} s, {peak:.0f} MiB, {peer / ours:.1f}x our {ours:.2f} s"
            )
            print(f"the maps agree at {float(same.mean()):.4%} of the pixels")


if __name__ == "__main__":
    main()

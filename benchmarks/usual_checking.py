"""Sampling and scoring a map as a user's own script would. `finishing.py` times these."""

import numpy as np
import pandas as pd
import rasterio


def read(path):
    """The reading floor: a whole map, decoded on all cores."""
    with rasterio.open(path, num_threads="all_cpus") as file:
        return file.read(1)


def _counts(classes):
    return sum(np.bincount(strip.ravel(), minlength=256) for strip in np.array_split(classes, 200))


def areas(path):
    return _counts(read(path))


def sample(path, count):
    classes, random = read(path), np.random.default_rng(0)
    codes = np.flatnonzero(_counts(classes)[1:]) + 1
    drawn = [random.choice(np.flatnonzero(classes == x), count // len(codes)) for x in codes]
    rows, columns = np.divmod(np.concatenate(drawn), classes.shape[1])
    pd.DataFrame({"row": rows, "col": columns}).to_csv("their-points.csv")


def assess_points(path, points):
    from sklearn.metrics import confusion_matrix

    classes, table = read(path), pd.read_csv(points)
    return confusion_matrix(table["class"], classes[table["row"], table["col"]]), _counts(classes)


def assess_raster(path, reference):
    strips = zip(*(np.array_split(read(x), 200) for x in (reference, path)), strict=True)
    pairs = (truth.ravel().astype(np.intp) * 256 + mapped.ravel() for truth, mapped in strips)
    return sum(np.bincount(some, minlength=256**2) for some in pairs).reshape(256, 256)

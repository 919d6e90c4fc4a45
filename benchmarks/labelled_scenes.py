"""Real scenes with a truth for much of their ground, and labels drawn from it as analysts do."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from rasterio.merge import merge
from scipy import ndimage
from scipy.io import loadmat

import qfl_dask as qfl
from qfl_dask.io.rasters.values import as_floats
from qfl_dask.io.samples import indian_pines

PROTOCOLS = "polygons", "elsewhere", "points"
MOST_TESTED = 3000


def bands_of(source, **options):
    """float32 (band, y, x), with NaN at nodata."""
    return as_floats(qfl.open_raster(source, **options)).values.astype(np.float32)


def burned(shapes, raster, field):
    """A file's shapes as (y, x) class numbers, with 0 for none."""
    return qfl.open_labels(shapes, like=qfl.open_raster(raster), field=field).values.clip(0)


@dataclass
class Scene:
    cube: np.ndarray
    truth: np.ndarray
    patch_size: int  # the pixels in one drawn polygon

    def __post_init__(self):
        self.cube = np.ascontiguousarray(self.cube, np.float32)
        truth = np.nan_to_num(self.truth).astype(int) * np.isfinite(self.cube).all(axis=0)
        is_large = np.bincount(truth.ravel()) >= 8 * self.patch_size
        self.truth = truth * is_large[truth]

    def _patch(self, own, seed):
        """The rows and columns of the class's pixels that are joined and nearest to a seed."""
        reach = int(np.ceil(self.patch_size**0.5))
        corner = (seed - reach).clip(0)
        window = own[corner[0] : seed[0] + reach + 1, corner[1] : seed[1] + reach + 1]
        pieces, _ = ndimage.label(window)
        joined = corner + np.argwhere(pieces == pieces[tuple(seed - corner)])
        nearest_first = np.square(joined - seed).sum(axis=1).argsort(kind="stable")
        return tuple(joined[nearest_first[: self.patch_size]].T)

    def _polygons(self, truth, count, random):
        labels = np.zeros_like(truth)
        for number in np.unique(truth[truth > 0]):
            own = truth == number
            seeds = np.argwhere(ndimage.binary_erosion(own))
            for seed in random.permutation(seeds if len(seeds) > 20 else np.argwhere(own))[:count]:
                labels[self._patch(own, seed)] = number
        return labels

    def draw(self, protocol, seed):
        """Labels (y, x), and the flat indices of the pixels to test.

        polygons: three a class, tested two pixels away or more. elsewhere: eight a class in one
        half, tested in the other. points: ten a class, tested on the rest.
        """
        truth, random = self.truth, np.random.default_rng(seed)
        if protocol == "points":
            labels = points(truth, 10, random)
            excluded = labels > 0
        elif protocol == "polygons":
            labels = self._polygons(truth, 3, random)
            excluded = ndimage.binary_dilation(labels, iterations=2)
        else:
            position = np.indices(truth.shape)[seed % 2]
            is_first = position < np.median(position[truth > 0])
            side = is_first if seed // 2 % 2 == 0 else ~is_first
            here, there = (np.bincount(truth[x], minlength=truth.max() + 1) for x in (side, ~side))
            truth = truth * (np.minimum(here, there) > 2 * self.patch_size)[truth]
            labels = self._polygons(truth * side, 8, random)
            excluded = ndimage.binary_dilation(side, iterations=5)
        return labels, random.permutation(np.flatnonzero(truth * ~excluded))[:MOST_TESTED]


def points(truth, count, random):
    """Labels at so many random pixels of each class."""
    labels = np.zeros_like(truth)
    for number in np.unique(truth[truth > 0]):
        labels.flat[random.permutation(np.flatnonzero(truth == number))[:count]] = number
    return labels


def landsat_files(data):
    return sorted(data.glob("landsat-nc/lsat7*.tif"))


def _enmap(data):
    images, labels = (sorted(data.glob(f"enmap-potsdam/{x}/*.tif")) for x in ("images", "labels"))
    cube = merge(images, masked=True)[0].astype(np.float32).filled(np.nan)
    return Scene(cube[np.isfinite(cube).any(axis=(1, 2))], merge(labels, nodata=0)[0][0], 9)


def _dubai(data):
    colours = np.asarray(Image.open(data / "dubai/labels.png").convert("RGB"))
    _, numbers = np.unique(colours.reshape(-1, 3), axis=0, return_inverse=True)
    is_labelled = (colours != 0x9B).any(axis=2)  # grey is "unlabelled"
    truth = (numbers.reshape(is_labelled.shape) + 1) * is_labelled
    return Scene(bands_of(data / "dubai/image.jpg")[:, :512, :512], truth[:512, :512], 150)


def _aerial(folder, step):
    cube, truth = (bands_of(folder / f"{x}.png")[:, ::step, ::step] for x in ("image", "labels"))
    return Scene(cube, truth[0], 150)


def scenes(data):
    """Each scene's name, and the scene."""
    truth = bands_of(data / "landsat-nc/strata.tif")[0]
    yield "Landsat, North Carolina", Scene(bands_of(landsat_files(data)), truth, 36)
    yield "EnMAP, Potsdam", _enmap(data)
    raster, shapes = (next(data.glob(f"berlin-hymap/*.{x}")) for x in ("bsq", "shp"))
    yield "HyMap, Berlin", Scene(bands_of(raster), burned(shapes, raster, "Level_2"), 9)
    jasper = loadmat(data / "jasper-ridge/Jasper.mat")
    cube = jasper["Y"].reshape(-1, 100, 100).swapaxes(1, 2)
    yield "Jasper Ridge", Scene(cube, jasper["S_GT"].argmax(axis=2) + 1, 16)
    yield "Dubai", _dubai(data)
    yield "LoveDA", _aerial(data / "loveda", 2)
    yield "ISPRS Potsdam", _aerial(data / "isprs-potsdam", 1)
    cube, truth = map(np.load, indian_pines())
    yield "Indian Pines", Scene(np.moveaxis(cube, 2, 0), truth, 25)


def classify(cube, labels, model=None, other=None, **options):
    """The layers of a model's map, of the training cube or another."""
    cube, other = (
        qfl.open_raster(x, band_axis="first") for x in (cube, cube if other is None else other)
    )
    fitted = (model or qfl.PixelClassifier()).fit(cube, labels)
    return fitted.classify(other, **options).drop_vars("probability").compute()

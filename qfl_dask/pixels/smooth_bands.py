"""Leaving out a band that varies only slowly across the scene, unless the labels show its worth.

Such a band is nearly constant in each polygon and differs between them, so it seems to part the
classes whatever it holds. Elevation may truly do so, and haze or a gradient of the detector not.
"""

from dataclasses import replace

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import at_most
from qfl_dask.pixels.labelled import TrainingSet

_SMOOTHER_THAN_OTHERS, _ROUGHEST = 0.1, 0.02  # roughness is the noise's share of a band's variance
_N_FIELDS, _N_WAVES, _MOST_REGIONS = 200, 16, 500
_CHANCE, _CHANCE_IF_DECISIVE, _DECISIVE = 0.02, 0.25, 0.85


def _explained(values: Array, classes: Array) -> Array:
    """For each column of (regions, columns), the share of its variance between classes."""
    centred, members = values - values.mean(axis=0), classes == np.unique(classes)[:, None]
    between = np.sum((members @ centred) ** 2 / members.sum(axis=1, keepdims=True), axis=0)
    return np.asarray(between / (np.sum(centred**2, axis=0) + 1e-30))


def _random_fields(positions: Array, roughness: float) -> Array:
    """(positions, fields): the values of random surfaces that are this rough."""
    random = np.random.default_rng(0)
    waves = random.normal(0, np.sqrt(2 * roughness), (2, _N_FIELDS * _N_WAVES))
    phases = positions @ waves + random.uniform(0, 2 * np.pi, waves.shape[1])
    return np.asarray(np.cos(phases).reshape(len(positions), _N_FIELDS, _N_WAVES).sum(axis=2))


def without_idle_smooth_bands(training: TrainingSet) -> TrainingSet:
    """Drop each smooth band that parts the regions' classes no better than random surfaces do."""
    if training.bands.series:  # each of its features mixes all the bands
        return training
    sample, pixels = training.scene.sample, training.pixels
    variances, varies = sample.moments.covariance.diagonal(), sample.varies
    roughness = sample.noise.diagonal() / np.where(varies, variances, 1)
    limit = min(_SMOOTHER_THAN_OTHERS * np.median(roughness[varies]), _ROUGHEST)
    kept = ~varies | (roughness >= limit)
    if kept.all():
        return training
    firsts = np.unique(pixels.regions, return_index=True)[1]
    some = pixels.take(at_most(_MOST_REGIONS, firsts))
    for band in np.flatnonzero(~kept):
        own = _explained(some.spectra[:, [band]].astype(float), some.classes)
        by_chance = _explained(_random_fields(some.positions, roughness[band]), some.classes)
        # A handful of polygons could never pass the stricter test.
        chance = _CHANCE_IF_DECISIVE if own > _DECISIVE else _CHANCE
        kept[band] = np.mean(by_chance >= own - 1e-9) <= chance
    if kept.all():
        return training
    used = np.array(training.bands.used)
    return replace(
        training,
        cubes=[replace(cube, bands=cube.bands[kept]) for cube in training.cubes],
        pixels=replace(pixels, spectra=pixels.spectra[:, kept]),
        bands=replace(training.bands, used=used[kept].tolist()),
        smooth_bands=used[~kept].tolist(),
    )

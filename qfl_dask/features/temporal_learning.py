"""Learning temporal components from a sample of a series, without its labels.

What the rest of the season predicts of a step is signal. What it does not, such as haze, shadow and
missed cloud, is noise. The components are the directions with the most signal for their noise.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import fences_of
from qfl_dask.kernels.patch_basis import principal_components
from qfl_dask.kernels.seasons import N_AXES, N_COMPONENTS

_MOST_BANDS = 12  # more are first reduced to their principal components
_RIDGE, _NOISE_FLOOR = 0.05, 0.02  # in variances of a band
_N_ROUNDS = 3
_SIGNAL_POWER = 0.7  # a component's spread in the result is its signal's variance to this power


class Learned(NamedTuple):
    """The arrays of `TemporalComponents`. `kernels/seasons.py` explains the model."""

    is_rooted: Array  # (bands,): whether each is read as its square root
    centres: Array  # (steps, bands)
    axes: Array  # (steps, N_AXES, bands), along which a step's noise has a variance of 1
    loadings: Array  # (steps, N_AXES, N_COMPONENTS)
    mixing: Array  # (features, N_COMPONENTS)


def rooted_bands(observations: Array) -> Array:
    """Which columns are positive, like reflectance. Roots keep the bright from outweighing all."""
    low, median = np.quantile(observations, [0.01, 0.5], axis=0)
    return np.asarray((median > 0) & (low > -0.1 * median))


def _noise(filled: Array, is_seen: Array) -> Array:
    """(steps, bands, bands): the covariance of what the other steps do not predict of each."""
    n_pixels, n_steps, n_bands = filled.shape
    table = filled.reshape(n_pixels, -1)
    precision = np.linalg.inv(table.T @ table / n_pixels + _RIDGE * np.eye(table.shape[1]))
    own = np.einsum("kakb->kab", precision.reshape(n_steps, n_bands, n_steps, n_bands))
    residuals = (table @ precision).reshape(filled.shape).swapaxes(0, 1) @ np.linalg.inv(own)
    seen = residuals * is_seen.T[:, :, None]
    # A step that is seldom seen is taken to be noisy.
    prior = 3 * np.eye(n_bands)
    covariances = (seen.swapaxes(1, 2) @ seen + prior) / (is_seen.sum(axis=0) + 3)[:, None, None]
    return np.asarray(covariances + _NOISE_FLOOR * np.eye(n_bands))


def _whitening(filled: Array, noise: Array) -> Array:
    """(steps, N_AXES, bands): the axes of each step that have the most signal for their noise."""
    axes = np.zeros((len(noise), N_AXES, filled.shape[2]))
    for step, own in enumerate(filled.swapaxes(0, 1)):
        whitening = np.linalg.inv(np.linalg.cholesky(noise[step]))
        points = own @ whitening.T
        leading = principal_components(points.T @ points)[1][:, :N_AXES].T @ whitening
        axes[step, : len(leading)] = leading
    return axes


def _estimates(points: Array, is_seen: Array, loadings: Array) -> Array:
    """(pixels, N_COMPONENTS) from the steps that are seen of (pixels, steps, N_AXES)."""
    grams = (loadings.swapaxes(1, 2) @ loadings).reshape(len(loadings), -1)
    precisions = (is_seen @ grams).reshape(-1, N_COMPONENTS, N_COMPONENTS) + np.eye(N_COMPONENTS)
    seen = (points * is_seen[:, :, None]).reshape(len(points), -1)
    sums = seen @ loadings.reshape(-1, N_COMPONENTS)
    return np.asarray(np.linalg.solve(precisions, sums[:, :, None])[:, :, 0])


def _factors(anomalies: Array, is_seen: Array) -> tuple[Array, Array, Array]:
    """The axes, the loadings, and the profiles: each component as (steps, bands, components).

    Each round fills the gaps anew.
    """
    means = anomalies.sum(axis=1, keepdims=True) / (is_seen.sum(axis=1) + 1)[:, None, None]
    filled = np.where(is_seen[:, :, None], anomalies, means)
    for _ in range(_N_ROUNDS):
        axes = _whitening(filled, _noise(filled, is_seen))
        points = (filled.swapaxes(0, 1) @ axes.swapaxes(1, 2)).swapaxes(0, 1)
        table = points.reshape(len(points), -1)
        variances, directions = principal_components(table.T @ table / len(table))
        variances = variances[:N_COMPONENTS].clip(0)
        loadings = (directions[:, :N_COMPONENTS] * np.sqrt(variances)).reshape(*axes.shape[:2], -1)
        estimates = _estimates(points, is_seen, loadings)
        fit = np.linalg.lstsq(estimates, filled.reshape(len(filled), -1))[0]
        filled = np.where(is_seen[:, :, None], anomalies, (estimates @ fit).reshape(filled.shape))
    return axes, loadings, (fit.T * estimates.std(axis=0)).reshape(*filled.shape[1:], -1)


def _mixing(axes: Array, profiles: Array, days: Array, smoothing: float) -> Array:
    """(features, components): a Hartley transform, which gives all features about equal spread.

    Estimators standardise each feature, so unmixed a weak component would count like a strong one.
    Strength is judged after `smoothing` over so many days, as seasons shift from year to year.
    """
    nearness = np.exp(-0.5 * ((days[:, None] - days) / smoothing) ** 2)
    smoothed = axes @ np.tensordot(nearness / nearness.sum(axis=1, keepdims=True), profiles, 1)
    table = smoothed.reshape(-1, N_COMPONENTS)
    variances, directions = principal_components(table.T @ table)
    count = max(int(np.sum(variances > 1e-6 * variances[0])), 1)
    angles = 2 * np.pi * np.outer(range(count), range(count)) / count
    spreads = variances[:count] ** _SIGNAL_POWER
    mixing = (np.cos(angles) + np.sin(angles)) * spreads / (np.linalg.norm(spreads) or 1)
    return np.asarray(mixing @ directions[:, :count].T)


def learn_components(
    steps: Array, is_seen: Array, is_rooted: Array, days: Array, smoothing: float
) -> Learned:
    """From (pixels, steps, bands), with the roots taken, and a mask of the steps that are seen.

    `days` are those of the steps. Detail that is briefer than `smoothing` days counts for less.
    """
    seen = is_seen[:, :, None]
    steps = steps.clip(*fences_of(steps[is_seen])) * seen
    overall = steps[is_seen].mean(axis=0)
    centres = (steps.sum(axis=0) + 1e-3 * overall) / (seen.sum(axis=0) + 1e-3)
    anomalies = (steps - centres) * seen
    deviations = anomalies[is_seen].std(axis=0)
    varies = deviations > 1e-6 * np.abs(overall)
    reduction = np.diag(varies / np.where(varies, deviations, 1))
    if len(reduction) > _MOST_BANDS:
        scaled = anomalies[is_seen] @ reduction
        leading = principal_components(scaled.T @ scaled)[1][:, :_MOST_BANDS]
        reduction = reduction @ leading * np.sqrt(_MOST_BANDS / len(reduction))
    axes, loadings, profiles = _factors(anomalies @ reduction, is_seen)
    arrays = centres, axes @ reduction.T, loadings, _mixing(axes, profiles, days, smoothing)
    return Learned(is_rooted, *(np.ascontiguousarray(x, np.float32) for x in arrays))

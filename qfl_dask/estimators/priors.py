"""How likely each class is before a row is seen. The number of its labels does not say."""

import numpy as np

from qfl_dask.estimators.regions import MIXED, RegionRows
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import softmax

_PREVALENCE_POWER = 0.7  # under 1, since the estimate is rough and other ground has other shares
_WEAK_LABELS, _MOST_OF_LEAD = 0.2, 0.85  # a quantile of the leads, and a share of that
_FEW_MIXED = 0.1  # a larger share of mixed regions shows labels that run wall to wall
_SMALL_RATIO, _SMALL_POWER, _MOST_FOR_SMALL = 1.4, 2.5, 2


def _small_patch_offsets(labels: RegionRows) -> Array:
    """Log priors against the classes whose polygons are both smaller and fewer pixels in all.

    Such a class comes in small patches. Its wide features are a blend of its neighbours', and it
    would otherwise claim all blended ground. Points say nothing of size, and nor do the pieces
    of a map.
    """
    classes, sizes, is_polygon = labels.region_classes, labels.region_sizes, labels.is_polygon
    is_drawn = np.bincount(labels.targets, is_polygon[labels.regions] - 0.5) > 0
    offsets = np.zeros(len(is_drawn))
    areas = np.bincount(classes[is_polygon], sizes[is_polygon], len(is_drawn))
    if is_drawn.mean() > 0.5 and np.mean(classes == MIXED) < _FEW_MIXED:
        typical = [np.median(sizes[is_polygon & (classes == c)]) for c in np.flatnonzero(is_drawn)]
        logs = np.log(np.vstack([typical, areas[is_drawn]]))
        shortfalls = (np.quantile(logs, 0.8, axis=1, keepdims=True) - logs).min(axis=0)
        penalties = _SMALL_POWER * (shortfalls - np.log(_SMALL_RATIO))
        offsets[is_drawn] = -penalties.clip(0, _MOST_FOR_SMALL)
    return offsets


def log_priors(labels: RegionRows, labelled: Array, population: Array) -> Array:
    """Each class's log prior, from its polygons' sizes and how common it is in the population.

    `labelled` and `population` are logits without any prior, as (classes, rows).
    """
    offsets = _small_patch_offsets(labels)
    prevalence = softmax(population + offsets[:, None], 0).mean(axis=1)
    offsets += _PREVALENCE_POWER * np.log(prevalence + 1e-4)
    offsets -= offsets.max()

    # However rare a class is, its prior takes only a part of the lead that its own labels have.
    for number in range(len(offsets)):
        own = labelled[:, labels.targets == number]
        rivals = np.delete(own + offsets[:, None], number, axis=0).max(axis=0, initial=-1e9)
        lead = max(np.quantile(own[number] - rivals, _WEAK_LABELS), 0)
        offsets[number] = max(offsets[number], -_MOST_OF_LEAD * lead)
    return offsets

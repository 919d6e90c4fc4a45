"""Areas and accuracies from a stratified random sample, with their 95% margins.

The estimators are those of Stehman (2014). Where the strata are the map's own classes, they are
those of Olofsson and others (2014).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qfl_dask.errors import InputError, few
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.kernels import Array
from qfl_dask.maps.sampling import Z_95, Recognised

_SLIGHT = 0.01  # of the ground, which may lie in strata that have too few points


@dataclass(frozen=True)
class Strata:
    """Labelled points, and the strata that they were drawn from."""

    of_points: Array
    areas: Array
    unsampled: Array  # the share of each stratum's pixels that have no point, or 1
    stray_margin: float = 0  # that one point would give an area, if it were alone of its class
    unknown: float = 0  # the area of the strata that are left out

    @classmethod
    def of_classes(cls, mapped: Array, areas: Array, classes: Array) -> Self:
        """For a simple random or systematic sample, or one stratified by the map's classes."""
        if len(sparse := classes[(areas > 0) & (np.bincount(mapped, minlength=len(areas)) < 2)]):
            raise InputError(
                f"Error-adjusted areas need two samples in each mapped class: {few(sparse)}."
            )
        return cls(mapped, areas, np.ones(len(areas)))

    @classmethod
    def of_sample(cls, sample: Recognised, source: str) -> Self:
        """For those points of a sample from `qfl.sample` that have been labelled."""
        design = sample.design
        counts = np.bincount(sample.strata, minlength=len(design.counts))
        is_sparse = counts < design.pixels.clip(max=2)
        if (unknown := design.areas[is_sparse].sum()) > _SLIGHT * design.areas.sum():
            raise InputError(
                f"{source} has a class for {counts.sum():,} of its {design.counts.sum():,} points. "
                f"That leaves under two in classes that are {unknown / design.areas.sum():.0%} of "
                "the map. Label more, from the first row on."
            )
        areas, unsampled = design.areas * ~is_sparse, 1 - counts / design.pixels
        stray = Z_95 * np.max(areas * np.sqrt(unsampled) / counts.clip(1))
        return cls(sample.strata, areas, unsampled, float(stray), float(unknown))

    def total(self, values: Array) -> tuple[float, float]:
        """The estimated sum over all ground of a value that is known at the points; its margin."""
        counts, sums, squares = (
            np.bincount(self.of_points, weights, len(self.areas))
            for weights in (None, values * 1.0, values * values * 1.0)
        )
        means = sums / counts.clip(1)
        variances = (squares - means * sums).clip(0) / (counts - 1).clip(1) / counts.clip(1)
        variance = self.areas**2 @ (self.unsampled * variances)
        return float(self.areas @ means), float(Z_95 * variance**0.5)

    def area(self, is_counted: Array) -> dict[str, float]:
        estimate, margin = self.total(is_counted)
        # A rare class that few points or none find in a large stratum gets too narrow a margin.
        margin = max((margin**2 + self.stray_margin**2 / 2) ** 0.5, self.stray_margin)
        return {"estimate": estimate, "margin": margin + self.unknown}

    def share(
        self, is_counted: Array, is_among: Array, unseen: float = 0
    ) -> dict[str, float] | None:
        """What share of some ground is of a kind, or None if no point lies on that ground.

        `unseen` is how much more of that ground there may be, where no point has found it.
        """
        if not (whole := self.total(is_among)[0]):
            return None
        estimate = self.total(is_counted & is_among)[0] / whole
        margin = self.total(is_among * (is_counted - estimate))[1] / whole
        if len(np.unique(is_counted[is_among])) == 1 and self.unsampled.any():
            # Points that all agree have no variance, and yet give no certainty. This is Wilson's.
            margin = Z_95**2 / (np.count_nonzero(is_among) + Z_95**2)
        return {"estimate": estimate, "margin": max(margin, estimate * unseen / (whole + unseen))}


def adjusted(strata: Strata, truth: Array, mapped: Array, classes: Array) -> dict[str, Any]:
    """Each class's area, and accuracies by area, as JSON.

    `truth` and `mapped` are each point's indices in `classes`, or −1 where the map has no data.
    """
    is_right, each = truth == mapped, list(enumerate(map(str, classes)))
    areas = {name: strata.area(truth == index) for index, name in each}
    if UNCLASSIFIED in areas and not areas[UNCLASSIFIED]["estimate"]:
        areas[UNCLASSIFIED]["margin"] = 0  # no ground is of that class
    return {
        "overall_accuracy": strata.share(is_right, mapped >= 0),
        "areas": areas,
        "class_precision": {name: strata.share(is_right, mapped == index) for index, name in each},
        "class_recall": {
            name: strata.share(is_right, truth == index, strata.stray_margin)
            for index, name in each
        },
    }

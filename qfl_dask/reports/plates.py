"""What every report of accuracy shows."""

from collections.abc import Mapping
from typing import Any

from qfl_dask.reports.drawings import Matrix
from qfl_dask.reports.report import Plate

MISTAKES = "The most confident mistakes"


def confusion_plate(result: Mapping[str, Any]) -> tuple[str, Plate]:
    caption = "Counts of tested labels, summed over any repeats. Those on the diagonal are right."
    return "Confusion matrix", Plate(Matrix.of(result), caption)


def verdict(mistake: Mapping[str, Any]) -> str:
    """Two lines on a mistake: its label, and the answer that it got."""
    return "Is {truth}\nCalled {predicted}, {confidence:.0%}".format(**mistake)


def titled(subject: str, source: str) -> str:
    """A report's title: the subject, and the source's name unless that is a glob or an array."""
    name = source.partition("?")[0].rstrip("/").rpartition("/")[2]
    return subject if name.startswith("The ") or "*" in name or not name else f"{subject}: {name}"

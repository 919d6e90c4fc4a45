"""What every report of accuracy shows. matplotlib is imported only if a picture is drawn."""

from collections.abc import Mapping
from typing import Any

from qfl_dask.reports.report import Plate

MISTAKES = "The most confident mistakes"


def confusion_plate(result: Mapping[str, Any]) -> tuple[str, Plate]:
    from qfl_dask.reports import pictures

    caption = "Counts of tested labels, over all repeats. Those on the diagonal are right."
    return "Confusion matrix", Plate(pictures.confusion(result), caption)


def verdict(mistake: Mapping[str, Any]) -> list[str]:
    return [f"Is {mistake['truth']}", "Called {predicted}, {confidence:.0%}".format(**mistake)]


def titled(subject: str, source: str) -> str:
    """A report's title: the subject, and the source's name unless that is a glob or an array."""
    name = source.partition("?")[0].rstrip("/").rpartition("/")[2]
    return subject if name.startswith("The ") or "*" in name or not name else f"{subject}: {name}"

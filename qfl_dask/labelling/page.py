"""The labelling page: one HTML file that holds its pictures, its style and its script."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import pandas as pd

from qfl_dask.io.colours import as_hex, colours_of
from qfl_dask.reports.pages import render

CANNOT_TELL = "cannot tell"  # in the column `note` of the file that a page saves

# Names or numbers; or a mapping from those to "#rrggbb", or to "" for the usual colour.
Classes: TypeAlias = Sequence[str | int] | Mapping[str | int, str]

_SPARE_COLOURS = 12  # for the classes that are added on the page


class View(NamedTuple):
    """One picture on the page."""

    url: str  # a data URL
    caption: str = ""
    marked: float = 0  # the side of a square drawn in the middle, as a share of the picture's


def labelling_page(
    table: pd.DataFrame, views: Sequence[Sequence[View]], classes: Classes, title: str, saved: str
) -> str:
    """The page for a sheet and the views of each row. `saved` names the CSV file that it saves."""
    values = [x if isinstance(x, str) else int(x) for x in classes]
    given = classes.values() if isinstance(classes, Mapping) else ()
    legend = {
        "class_names": dict(enumerate(map(str, values))),
        "class_colours": {number: colour for number, colour in enumerate(given) if colour},
    }
    colours = colours_of(range(len(values) + _SPARE_COLOURS), legend)
    palette = [as_hex(*colour) for colour in colours]
    sheet = {
        "columns": list(table),
        "rows": table.astype(object).where(table.notna(), None).to_numpy().tolist(),
        "views": [[view._asdict() for view in own] for own in views],
        "classes": list(zip(values, palette, strict=False)),
        "spareColours": palette[len(classes) :],
        "cannotTell": CANNOT_TELL,
        "fileName": saved,
    }
    # The browser keeps the answers under this name, so another sheet never finds them.
    name = hashlib.sha256(json.dumps(sheet).encode()).hexdigest()[:16]
    return render("labelling/page.html", title=title, sheet=sheet, name=f"qfl-{name}")

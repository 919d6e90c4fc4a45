"""The labelling page: one HTML file that holds its pictures, its style and its script."""

import base64
import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from qfl_dask.io.colours import colours_of
from qfl_dask.kernels import Array

CANNOT_TELL = "cannot tell"  # in the column `note` of the file that a page saves

# Names or numbers; or a mapping from those to "#rrggbb", or to "" for the usual colour.
Classes: TypeAlias = Sequence[str | int] | Mapping[str | int, str]

_LOSSLESS_UP_TO = 64 * 64  # pixels
_SPARE_COLOURS = 12  # for the classes that are added on the page


class View(NamedTuple):
    """One picture on the page."""

    url: str  # a data URL
    caption: str
    marked: float  # the side of a square drawn in the middle, as a share of the picture's

    @classmethod
    def of(cls, pixels: Array, caption: str, marked: float = 0) -> Self:
        """From (y, x, 3) with values from 0 to 1."""
        from PIL import Image

        image = Image.fromarray(np.round(255 * pixels).astype(np.uint8))
        kind = "png" if image.width * image.height <= _LOSSLESS_UP_TO else "jpeg"
        image.save(buffer := io.BytesIO(), kind, quality=90, subsampling=0)
        content = base64.b64encode(buffer.getvalue()).decode()
        return cls(f"data:image/{kind};base64,{content}", caption, marked)


def labelling_page(
    table: pd.DataFrame, views: Sequence[Sequence[View]], classes: Classes, title: str, saved: str
) -> str:
    """The page for a sheet and the views of each row. `saved` names the CSV file that it saves."""
    import jinja2

    values = [x if isinstance(x, str) else int(x) for x in classes]
    given = classes.values() if isinstance(classes, Mapping) else ()
    legend = {
        "class_names": dict(enumerate(map(str, values))),
        "class_colours": {number: colour for number, colour in enumerate(given) if colour},
    }
    colours = colours_of(range(len(values) + _SPARE_COLOURS), legend)
    palette = [f"#{bytes(colour).hex()}" for colour in colours]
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
    loader = jinja2.PackageLoader(__package__, ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    return template.render(title=title, sheet=sheet, name=f"qfl-{name}")

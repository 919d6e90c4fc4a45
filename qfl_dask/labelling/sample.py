"""A random sample of a map, as a sheet to label."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from qfl_dask.errors import InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.colours import as_hex
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.labelling.chips import pixel_views
from qfl_dask.labelling.sheets import pixel_table, require_sheet, staged_sheet, write_sheet
from qfl_dask.locations import PathLike, suffix_of
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.sampling import draw_sample


@guards_inputs("path")
def sample(
    classes: Raster,
    path: "PathLike | None" = None,
    *,
    count: int | None = None,
    margin: float | None = None,
    imagery: "Raster | Sequence[Raster] | None" = None,
    random_state: int = 0,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Draw points to check a map with, at random within each of its classes, as `qfl sample` does.

    The table has each point's place, an empty `class`, and the column `sample`, by which `assess`
    knows it. Rows are in random order, and do not show the mapped class. `attrs["margin"]` is the
    margin that the sample gives, and `attrs["counts"]` has the points of each mapped class.

    Parameters
    ----------
    path : also write the points to a `.gpkg`, a `.csv`, or a labelling page, `.html`.
    count : the number of points. By default, as many as the margin needs.
    margin : the most that the 95% interval of the map's accuracy, or of a class's share of the
        map, may reach to either side. The default is 0.04.
    imagery : what the page shows, on any grid. A list is the bands of one scene.
    overwrite : replace the file if it exists.
    """
    is_page = path is not None and suffix_of(path) == ".html"
    if path is not None:
        require_sheet(path, count or 0)
    if is_page != (imagery is not None):
        raise InputError("A page, .html, needs `imagery` to show, and only a page takes it.")
    mapped, shown = ClassMap.of(classes), None if imagery is None else open_stored(imagery)
    drawn = draw_sample(mapped, count, margin, random_state)
    table = pixel_table(mapped.raster, drawn.rows, drawn.columns, {"sample": drawn.design.tags()})
    counts: Counter[Any] = Counter()
    for code, n_points in zip(drawn.codes, drawn.design.counts.tolist(), strict=True):
        counts[mapped.names.get(code, code)] += n_points
    table.attrs |= {"margin": drawn.design.margin, "counts": dict(counts)}
    if path is not None:
        colours = mapped.colours(drawn.codes).items()
        buttons = {
            mapped.names.get(x, x): as_hex(*rgb) for x, rgb in colours if x not in mapped.doubts
        }
        require_sheet(path, len(table))
        with staged_sheet(path, overwrite) as target:
            views = () if shown is None else pixel_views(shown, table)
            write_sheet(table, target, buttons, views, "What is on the ground at these points?")
    return table

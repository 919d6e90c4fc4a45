"""The commands that measure and check a finished map."""

from typing import TYPE_CHECKING, Annotated, TypeAlias

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.arguments import Seed
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.label_flags import DEFAULT_LABELS, LabelFlags
from qfl_dask.cli.messages import with_flags
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Destination, Findings, Overwrite
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_PRINTED_ROWS = 60

Maps: TypeAlias = Annotated[
    list[str], Parameter(name="MAP", help="Rasters of classes, or a folder of them.")
]


def assess(
    maps: Annotated[
        list[str],
        Parameter(name="MAP", help="Maps, a folder of them, or a table of labelled images."),
    ],
    /,
    *,
    labelling: LabelFlags = DEFAULT_LABELS,
    legend: Annotated[
        str | None,
        Parameter(help="A table that recodes or merges the labels' classes into the map's."),
    ] = None,
    recode: Annotated[
        bool | None,
        Parameter(
            negative="--no-recode",
            help="Whether the labels have the model's classes, and not those of the legend that "
            "the map was made with. Needed only where they could be either.",
        ),
    ] = None,
    probability_sample: Annotated[
        bool,
        Parameter(
            help="The labels are points drawn at random, over the map or within its classes. "
            "Adds error-adjusted areas. Those from `qfl sample` need no flag."
        ),
    ] = False,
    quantity: Annotated[
        bool, Parameter(help="The map holds amounts, not classes. One that qfl made needs no flag.")
    ] = False,
    mistakes: Annotated[
        str | None, Parameter(help="Also write the map's mistakes to this GeoPackage, for QGIS.")
    ] = None,
    findings: Findings = DEFAULT_FINDINGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Score a finished map or table against labels that did not train it.

    qfl assess map.tif --labels points.gpkg --report accuracy.html

    Points from `qfl sample` also give each class's area, with its margin of error.
    """
    if not labelling.labels:
        raise InputError("Name the labels with --labels.")
    options = labelling.options | vars(findings)
    options |= {"probability_sample": probability_sample, "mistakes": mistakes, "legend": legend}
    options |= {"quantity": quantity, "recode": recode}
    with computing.session():
        print(with_flags(qfl.assess(maps, labelling.labels, **options)))


def _print_areas(table: "pd.DataFrame", is_whole: bool) -> None:
    """Print the rows, or only the first if a file has them all."""
    shown = table.drop(columns=["code", "from_code"], errors="ignore")
    shown = shown if is_whole else shown[:_PRINTED_ROWS]
    formats = {"pixels": "{:,}".format, "hectares": "{:,.2f}".format}
    print(shown.to_string(index=False, formatters=formats))
    if len(shown) < len(table):
        print(f"and {len(table) - len(shown):,} more rows.")
    if "map" in table:
        keys = [name for name in ("from_class", "class") if name in table]
        totals = table.groupby(keys, sort=False, as_index=False)[list(formats)].sum()
        print("\nThe sum over all maps, in which any overlap counts for each:")
        print(totals.to_string(index=False, formatters=formats))
    for note in table.attrs["notes"]:
        print(note)
    print("These areas include the map's errors. qfl sample and qfl assess estimate the true ones.")


def areas(
    maps: Maps,
    /,
    *,
    output: Annotated[
        str | None, Parameter(name=["--output", "-o"], help="Also write the table to this CSV.")
    ] = None,
    zones: Annotated[
        str | None,
        Parameter(help="Polygons, in any CRS. The table then has the areas within each."),
    ] = None,
    zone_field: Annotated[
        str | None,
        Parameter(help="The attribute that names the zones. Default: one named zone or name."),
    ] = None,
    zone_layer: Annotated[
        str | None, Parameter(help="The layer to take, where the file has several.")
    ] = None,
    against: Annotated[
        str | None,
        Parameter(help="An earlier map, on any grid. The table then shows the change from it."),
    ] = None,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Give the hectares of each class: in all, by zone, or from an earlier map to this one.

    qfl areas map.tif --zones districts.gpkg -o areas.csv
    """
    with computing.session():
        table = qfl.areas(
            maps,
            output,
            zones=zones,
            zone_field=zone_field,
            zone_layer=zone_layer,
            against=against,
            overwrite=overwrite,
        )
    _print_areas(table, output is None)
    if output:
        print(f"Wrote {output}: {len(table):,} rows.")


def sample(
    map_file: Annotated[str, Parameter(name="MAP", help="A raster of classes.")],
    /,
    *,
    destination: Destination,
    count: Annotated[
        int | None, Parameter(help="The number of points. Default: as many as the margin needs.")
    ] = None,
    margin: Annotated[
        float | None,
        Parameter(
            help="The widest 95% margin to allow for the map's accuracy, and for each class's "
            "share of the map. Default: 0.04."
        ),
    ] = None,
    imagery: Annotated[
        list[str] | None,
        Parameter(
            name=["--imagery", "--image"],
            consume_multiple=True,
            help="The raster to show on an .html page; or its band files, with --stack.",
        ),
    ] = None,
    seed: Seed = 0,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Draw random points with which to check a map.

    qfl sample map.tif -o points.gpkg
    qfl sample map.tif --imagery scene.tif -o points.html

    They are written as a .gpkg, a .csv, or an .html page to label them on.
    Label them, and give the file to `qfl assess`.
    """
    if not imagery:
        reading.require_unused("here it describes --imagery, and none is given")
    with computing.session():
        table = qfl.sample(
            map_file,
            count=count,
            margin=margin,
            imagery=reading.rasters(imagery).only() if imagery else None,
            random_state=seed,
            **vars(destination),
        )
    print(f"Wrote {destination.path}: {len(table):,} points, in random order.")
    print(
        f"With all labelled, the map's accuracy and each class's share of it are known to within "
        f"±{table.attrs['margin']:.1%}, at 95% confidence."
    )
    print("Label them in order; you may stop early. Then pass the file to `qfl assess --labels`.")

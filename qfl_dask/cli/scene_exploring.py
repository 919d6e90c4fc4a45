"""`qfl scenes explore` and `qfl scenes name`"""

from typing import Annotated

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.arguments import Features, Seed
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import Destination
from qfl_dask.errors import counted


def explore(
    features: Features,
    /,
    *,
    destination: Destination,
    report: Annotated[
        str | None,
        Parameter(help="Also write a page of thumbnails, on which to name the groups, as HTML."),
    ] = None,
    n_groups: Annotated[
        int | None,
        Parameter(
            name="--groups",
            help="The number of groups. Default: the number that separates them best.",
        ),
    ] = None,
    random_state: Seed = 0,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Find groups, outliers and near-duplicates, with no labels, as a .csv, .gpkg or .parquet.

    qfl scenes explore features.zarr -o groups.csv --report groups.html
    """
    with computing.session():
        table = qfl.explore(
            features,
            **vars(destination),
            report=report,
            n_groups=n_groups,
            random_state=random_state,
        )
    print(
        f"Wrote {destination.path}: {len(table):,} images in {table['group'].nunique():,} groups, "
        f"with {table['outlier'].sum():,} outliers and {table['duplicate_set'].nunique():,} sets "
        "of near-duplicates."
    )
    if n_missing := table["group"].isna().sum():
        print(f"Without features, and so without a group: {counted(n_missing, 'image')}.")
    if n_unchecked := table.attrs["n_unchecked"]:
        print(
            f"Matched by features alone, with no check of pixels: {counted(n_unchecked, 'pair')}."
        )
    if report:
        print(f"Wrote {report}. Name the groups there, and save them as labels.")
    else:
        print("To turn groups into labels, use --report PAGE.html or `qfl scenes name`.")


def name(
    table: Annotated[str, Parameter(help="The CSV that `scenes explore` wrote.")],
    names: Annotated[str, Parameter(help="A CSV of group and class, for some of the groups.")],
    /,
    *,
    destination: Destination,
) -> None:
    """Turn named groups into a CSV of labels, for `scenes train --labels`."""
    labels = qfl.name_groups(table, names, **vars(destination))
    print(
        f"Wrote {destination.path}: {len(labels):,} labels in {labels['class'].nunique():,} "
        f"classes. Left without one: {counted(labels.attrs['n_outliers'], 'outlier')}."
    )

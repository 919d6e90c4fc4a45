"""`qfl scenes search`"""

from contextlib import ExitStack
from typing import Annotated

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.arguments import Features
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import JsonFile, Overwrite

_LISTED = 10  # hits, when a table has them all


def search(
    features: Features,
    query: Annotated[
        list[str],
        Parameter(help="Examples of one thing: images, folders of them, or names in the store."),
    ],
    /,
    *,
    unlike: Annotated[
        list[str] | None,
        Parameter(help="Counter-examples, in the same forms.", consume_multiple=True),
    ] = None,
    top: Annotated[int, Parameter(help="How many images to find.")] = 10,
    cosine: Annotated[
        bool, Parameter(help="Rank by plain cosine, without re-ranking through similar images.")
    ] = False,
    path: Annotated[
        str | None,
        Parameter(
            name=["--output", "-o"],
            help="Write the hits and their footprints to this .csv, .gpkg or .parquet.",
        ),
    ] = None,
    sheet: Annotated[str | None, Parameter(help="Also draw them into this PNG file.")] = None,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """List the images of a feature store that are most like some examples.

    qfl scenes search features.zarr harbour1.tif harbour2.tif --top 50 -o hits.csv
    """
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.reports.delivery import json_output, require_suffix

    with json_output(json_file, overwrite) as save, ExitStack() as stack:
        if sheet is not None:
            require_suffix(sheet, ".png", "A picture")
            png = stack.enter_context(staged(sheet, None, overwrite))
        with computing.session():
            found = qfl.search(
                features,
                query,
                top,
                unlike=unlike,
                together=True,
                diffusion=not cosine,
                path=path,
                overwrite=overwrite,
                keep=False,
            )
        hits = found[0]
        columns = {"similarity": hits} | {x: hits[x] for x in ("cosine", "file", "label")}
        values = zip(*(column.values.tolist() for column in columns.values()), strict=True)
        rows = [dict(zip(columns, row, strict=True)) for row in values]
        save({"query": hits["query"].item(), **found.attrs, "results": rows})
        if sheet is not None:
            png.write_bytes(qfl.pictures.similar(found).rendered("png"))
    for row in rows[: _LISTED if path else None]:
        print(f"{row['similarity']:.4f}  {row['file']}")
    if path:
        print(f"Wrote {path}: {len(rows):,} images.")

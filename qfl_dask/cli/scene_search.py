"""`qfl scenes search`"""

from contextlib import ExitStack
from typing import Annotated

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import JsonFile, Overwrite
from qfl_dask.errors import InputError


def search(
    features: Annotated[str, Parameter(help="A feature store, or a zarr store of embeddings.")],
    query: Annotated[str, Parameter(help="An image, or the name of one in the store.")],
    /,
    *,
    top: Annotated[int, Parameter(help="How many images to find.")] = 10,
    sheet: Annotated[str | None, Parameter(help="Also draw them into this PNG file.")] = None,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """List the images of a feature store that are most like the query."""
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.reports.delivery import json_output, require_suffix

    with json_output(json_file, overwrite) as save, ExitStack() as stack:
        if sheet is not None:
            require_suffix(sheet, ".png", "A picture")
            png = stack.enter_context(staged(sheet, None, overwrite))
        with computing.session():
            found = qfl.search(features, query, top)
        if len(found) > 1:
            raise InputError(f"{query} is {len(found):,} images, and a search takes one.")
        columns = (x.values[0].tolist() for x in (found, found.file, found.label))
        rows = [
            {"similarity": similarity, "file": file, "label": label}
            for similarity, file, label in zip(*columns, strict=True)
        ]
        save({"query": found["query"].item(), "results": rows})
        if sheet is not None:
            png.write_bytes(qfl.pictures.similar(found).rendered("png"))
    for row in rows:
        print(f"{row['similarity']:.4f}  {row['file']}")

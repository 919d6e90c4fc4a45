"""The commands that describe and convert files: `qfl info` and `qfl ingest`."""

import re
from typing import Annotated, Any

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import (
    Destination,
    JsonFile,
    Overwrite,
    Update,
    report_archive,
)
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import counted


def info(
    paths: Annotated[list[str], Parameter(help="A folder, glob, file, store or model.")],
    /,
    *,
    json_file: JsonFile = None,
    picture: Annotated[
        str | None, Parameter(help="Also draw a raster, a map or a codebook into this PNG file.")
    ] = None,
    overwrite: Overwrite = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Show what qfl sees in a raster, images, vectors, a store or a model."""
    found = qfl.info(
        paths, json_file=json_file, picture=picture, overwrite=overwrite, **reading.options
    )
    if "clear" in found:  # which lists the dates too
        found["dates"] = len(found["dates"])
    if named := re.match(r'\w+\["([^"]+)"', found.get("crs") or ""):
        found["crs"] = f"{named[1]} (--json has its whole definition)"
    _print_tree(found)


def _print_tree(tree: dict[str, Any], indent: str = "") -> None:
    for name, value in tree.items():
        if isinstance(value, dict) and value:
            print(f"{indent}{name}:")
            _print_tree(value, indent + "  ")
        elif value not in (None, {}):
            print(f"{indent}{name}: {_as_text(value)}")


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def ingest(
    sources: Annotated[
        list[str], Parameter(help="One raster; or folders, globs or files of images.")
    ],
    /,
    *,
    destination: Destination,
    update: Update = False,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Copy a raster or images into a chunked zarr store. Optional: commands read files too."""
    options: dict[str, Any] = {"update": update, "scratch": computing.scratch} | reading.options
    with computing.session():
        summary = qfl.ingest(sources, **vars(destination), **options)
    if summary.shape:
        bands, height, width = summary.shape
        print(f"Wrote {destination.path}: {counted(bands, 'band')} of {height:,}×{width:,} pixels.")
    else:
        report_archive(summary, destination.path)

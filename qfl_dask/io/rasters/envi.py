"""What GDAL leaves undone for ENVI: untidy headers, bad bands, the scale, and short files."""

import functools
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, ReadError
from qfl_dask.io.downloads import local_copy, with_sidecars
from qfl_dask.io.unreadable import reading
from qfl_dask.locations import Location

DATA_SUFFIXES = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")

# GDAL takes an empty value for zero, misses an indented key, and reads braces in a comment.
_UNTIDY = re.compile(
    rb"^\xef\xbb\xbf|^[ \t]*;.*\n?|^[^=\n]+=[ \t]*\r?$\n?|^[ \t]+(?=[^=\n]+=)", re.M
)


def data_file(header: Location) -> Location:
    files = [x for x in with_sidecars(header) if x.suffix.lower() in (*DATA_SUFFIXES, ".sli")]
    if header.with_suffix("").is_file():
        return header.with_suffix("")
    if len(files) != 1:
        raise InputError(f"{header} is an ENVI header. Name the data file that goes with it.")
    return files[0]


@functools.cache
def _with_header(data: Path, header: bytes) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="qfl-")
    Path(folder.name, data.name).symlink_to(data)
    Path(folder.name, f"{data.name}.hdr").write_bytes(header)
    return folder


def tidied(path: str) -> str:
    """The path itself or, if it has an untidy ENVI header, a link to it with a tidy one."""
    data = local_copy(path)
    names = (stem + suffix for stem in (data.name, data.stem) for suffix in (".hdr", ".HDR"))
    if header := next((x for name in names if (x := data.with_name(name)).is_file()), None):
        text = header.read_bytes()
        if re.search(rb"file type *= *ENVI Spectral Library", text, re.IGNORECASE):
            raise InputError(f"{path} is a spectral library, not an image.")
        if (tidy := _UNTIDY.sub(b"", re.sub(rb"=\s+\{", b"= {", text))) != text:
            return str(Path(_with_header(data, tidy).name, data.name))
    return path


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.strip("{}, ").split(",")]


def apply_header(cube: xr.DataArray, dataset: Any, path: str) -> None:
    header = {key.lower(): value for key, value in dataset.tags(ns="ENVI").items()}
    with reading(path):
        size = cube.size * np.dtype(dataset.dtypes[0]).itemsize
        needed = size + int(header.get("header_offset") or 0)
        # GDAL reads the missing end as zeros.
        file = Path(dataset.name)
        is_plain = header.get("file_compression", "0") == "0" and file.exists()  # not in a zip
        if is_plain and file.stat().st_size < needed:
            raise ReadError(f"{path} is truncated: its header promises {size:,} bytes of pixels.")
        if any(flags := _listed(header.get("bbl", ""))):
            cube.coords["good"] = ("band", np.array(flags, float) != 0)
        if factor := float(header.get("reflectance_scale_factor", "0").strip("{}") or 0):
            for name in "scales", "offsets":
                cube.attrs[name] = np.divide(cube.attrs[name], factor)
    if "class_names" in header:
        cube.attrs["class_names"] = dict(enumerate(_listed(header["class_names"])))

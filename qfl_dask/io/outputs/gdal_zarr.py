"""What makes a map in zarr right in GDAL, and in other readers of the CF conventions."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qfl_dask.io.outputs.writes import count_values
from qfl_dask.io.stores import open_group
from qfl_dask.locations import Location, write_whole

_SPARE_VALUES = 16


def flag_meanings(ids: Sequence[int], names: Mapping[int, str]) -> str:
    """A distinct word for each class, of the characters that CF allows (section 3.5)."""
    words = []
    for number in ids:
        letters = unicodedata.normalize("NFKD", names.get(number, str(number)))
        plain = "".join(x for x in letters if not unicodedata.combining(x))
        words.append(re.sub(r"[^A-Za-z0-9.+@-]+", "_", plain).strip("_") or f"class_{number}")
    counts = Counter(words)
    return " ".join(x if counts[x] == 1 else f"{x}@{n}" for x, n in zip(words, ids, strict=True))


def _fill_with_spare_value(store: Location, array: Any) -> None:
    """GDAL hides an array's fill value, which format 3 must have. Make it one that no pixel has."""
    highest = np.iinfo(array.dtype).max
    values = range(highest, highest - _SPARE_VALUES, -1)
    counts = count_values(store, array.path, values)
    metadata = json.loads((file := store / array.path / "zarr.json").read_bytes())
    metadata["fill_value"] = values[int(np.argmin(counts))]
    write_whole(file, json.dumps(metadata, indent=2).encode())


def _in_format_2(array: Any) -> dict[str, Any]:
    """The metadata by which a reader of format 2 finds the same chunks."""
    is_float = array.dtype.kind == "f"
    no_value = "NaN" if is_float else None
    layout = {
        "zarr_format": 2,
        "shape": array.shape,
        "chunks": array.chunks,
        "dtype": array.dtype.newbyteorder("<").str,
        "compressor": {"id": "zstd", "level": 1},
        "fill_value": array.attrs.get("nodata", no_value),
        "filters": None,
        "order": "C",
    }
    attributes = dict(array.attrs, _ARRAY_DIMENSIONS=array.metadata.dimension_names)
    for name in "_FillValue", "coordinates", "grid_mapping":  # they need what is left out here
        attributes.pop(name, None)
    return {f"{array.path}/.zarray": layout, f"{array.path}/.zattrs": attributes}


def finish_for_gdal(store: Location, layers: Sequence[str]) -> None:
    """Make a map of format 3, whose chunks are all written, right in old and new GDAL.

    Before 3.11, GDAL reads only format 2. It looks first for that format's consolidated metadata,
    which zarr and xarray pass over in a store of format 3. So one more file serves it.
    """
    metadata: dict[str, Any] = {".zgroup": {"zarr_format": 2}}
    for name, array in sorted(open_group(store).arrays()):
        if name in layers and array.dtype.kind in "iu" and "nodata" not in array.attrs:
            _fill_with_spare_value(store, array)
        if array.ndim and array.dtype.kind in "iuf":
            metadata |= _in_format_2(array)
    consolidated = {"zarr_consolidated_format": 1, "metadata": metadata}
    write_whole(store / ".zmetadata", json.dumps(consolidated, indent=2).encode())

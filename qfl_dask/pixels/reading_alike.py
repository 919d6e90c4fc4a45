"""Reading a raster as a model's training raster was read: its scale, nodata and choice of bands."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few, require_integer
from qfl_dask.io.band_layouts import MAX_BANDS, BandLayout
from qfl_dask.io.rasters.opening import UNNAMED
from qfl_dask.io.rasters.spectra import (
    BAND_FILES,
    CHOSEN_BANDS,
    FILL_BORDER,
    GIVEN_MASK,
    GIVEN_NODATA,
    GIVEN_SCALE,
    PRODUCT_SCALE,
    RAW_SENTINEL,
)
from qfl_dask.io.rasters.values import as_floats, nodata_of, stored_dtype, with_nodata
from qfl_dask.jobs.notices import notify
from qfl_dask.pixels.training_mask import stored_record

Reading: TypeAlias = dict[str, Any]  # the attributes of a raster that say how it was read


def reading_of(cube: xr.DataArray) -> Reading:
    names = GIVEN_MASK, GIVEN_NODATA, GIVEN_SCALE, CHOSEN_BANDS, RAW_SENTINEL, BAND_FILES
    return {name: cube.attrs[name] for name in names if name in cube.attrs}


def stored_reading(fields: dict[str, Any]) -> Reading:
    """A reading from a saved model, with its values checked."""
    reading = dict(fields)
    for number in reading.get(CHOSEN_BANDS, ()):
        require_integer("a chosen band", number, 0, MAX_BANDS)
    if BAND_FILES in reading:
        reading[BAND_FILES] = list(map(str, reading[BAND_FILES]))
    if GIVEN_MASK in reading:
        reading[GIVEN_MASK] = stored_record(reading[GIVEN_MASK])
    if GIVEN_NODATA in reading:
        reading[GIVEN_NODATA] = float(reading[GIVEN_NODATA])
    if GIVEN_SCALE in reading:
        scale, offset, dtype, era = reading[GIVEN_SCALE]
        reading[GIVEN_SCALE] = [float(scale), float(offset), np.dtype(dtype).name, str(era)]
    return reading


def scale_sentence(reading: Reading) -> str:
    """For messages: a space and a sentence on the scale that training was given, if any."""
    scale, offset, *_ = reading.get(GIVEN_SCALE, (1, 0))
    sentence = f" The model was trained with `scale={scale:g}` and `offset={offset:g}`."
    return "" if (scale, offset) == (1, 0) else sentence


def _require_same_offset(era: str | None, cube: xr.DataArray, advice: str) -> None:
    """Refuse if one of two raw Sentinel-2 scenes has the offset of January 2022, and one not."""
    if {era, cube.attrs.get(RAW_SENTINEL)} == {"before", "after"}:
        raise InputError(
            f"{cube.encoding['source']} and the training scene lie either side of January 2022, "
            f"when Sentinel-2 gained an offset.{advice}"
        )


def _require_comparable(reading: Reading, layout: BandLayout, cube: xr.DataArray) -> None:
    """Refuse another offset; or band files in another order, if only order tells them apart."""
    advice = (
        " Keep each one's MTD_MSIL*.xml with its bands; or give both `scale=0.0001`, and the one "
        "with the offset `offset=-0.1`."
    )
    _require_same_offset(reading.get(RAW_SENTINEL), cube, advice)
    ours, theirs = reading.get(BAND_FILES, []), cube.attrs.get(BAND_FILES, [])
    if ours == theirs or layout.identifies(BandLayout.of(cube)):
        return
    if sorted(ours) == sorted(theirs):
        raise InputError(
            f"{cube.encoding['source']} are in another order than the training scene's. "
            f"Give them as {few(ours, 30)}."
        )
    pairs = zip(ours, theirs, strict=False)
    changed = [f"{new} in place of {old}" for old, new in pairs if old != new]
    if len(ours) == len(theirs) > 2 * len(changed):
        message = f"Warning: the band files are those of training, but for {few(changed, 3)}."
        notify(message, topic=message)


def require_read_alike(rasters: Sequence[xr.DataArray]) -> None:
    """Refuse training rasters whose values or bands cannot be compared with the first one's."""
    reading, layout = reading_of(rasters[0]), BandLayout.of(rasters[0])
    for raster in rasters[1:]:
        _require_comparable(reading, layout, raster)


def _require_same_choice(reading: Reading, layout: BandLayout, cube: xr.DataArray) -> None:
    """Refuse a whole file, if training chose among its bands and nothing names them."""
    count, *chosen = reading.get(CHOSEN_BANDS) or [0]
    is_whole = CHOSEN_BANDS not in cube.attrs and len(cube) == count
    if is_whole and chosen != list(range(count)) and not layout.identifies(BandLayout.of(cube)):
        raise InputError(
            f"The model was trained with `bands={[band + 1 for band in chosen]}`. Give it for "
            f"{cube.encoding['source']} too."
        )


def _scaled_alike(reading: Reading, trained_dtype: str, cube: xr.DataArray) -> xr.DataArray:
    source = cube.encoding["source"]
    if GIVEN_SCALE in cube.attrs:
        return cube
    if GIVEN_SCALE not in reading:
        if PRODUCT_SCALE in cube.attrs and np.dtype(trained_dtype).kind != "f":
            raise InputError(
                f"The model was trained on raw numbers, but {source} is scaled by its product's "
                "metadata. Train it again on files with their metadata, or undo that with `scale` "
                "and `offset`."
            )
        return cube
    scale, offset, dtype, era = reading[GIVEN_SCALE]
    was_raw = np.dtype(dtype).kind != "f"  # then a cube of floats is scaled already
    if (scale, offset) == (1, 0) or was_raw == (stored_dtype(cube).kind == "f"):
        return cube
    if source == UNNAMED and not was_raw:
        raise InputError(
            f"{source} may or may not be scaled.{scale_sentence(reading)} Open it with those, or "
            "with `scale=1` if it is scaled already."
        )
    _require_same_offset(era, cube, f"{scale_sentence(reading)} Give this scene its own.")
    return as_floats(cube, scale, offset)


def read_alike(
    reading: Reading, layout: BandLayout, trained_dtype: str, cube: xr.DataArray
) -> xr.DataArray:
    """The cube with the nodata, scale and offset that training was given, if it lacks its own.

    Any other difference in how the two were read is refused.
    """
    _require_comparable(reading, layout, cube)
    _require_same_choice(reading, layout, cube)
    declares_nodata = nodata_of(cube) is not None and FILL_BORDER not in cube.attrs
    if GIVEN_NODATA in reading and GIVEN_NODATA not in cube.attrs and not declares_nodata:
        cube = with_nodata(cube, reading[GIVEN_NODATA])
    return _scaled_alike(reading, trained_dtype, cube)

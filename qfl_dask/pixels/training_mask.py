"""Hiding a new raster's clouds as those of a model's training raster were hidden."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.rasters.opening import open_raster
from qfl_dask.io.rasters.raster_lists import RasterList
from qfl_dask.io.rasters.spectra import GIVEN_MASK
from qfl_dask.jobs.notices import notify
from qfl_dask.locations import as_paths

_MASK_OPTIONS = {"mask", "mask_band", "mask_values", "mask_bits"}


def masked_alike(record: str | None, source: Any) -> Any:
    """Files with the mask that training took from its raster's own band or layer, if they have it.

    `record` is the training raster's `GIVEN_MASK`. An opened array comes back as it is, and so
    does a list that was given a mask.
    """
    if not (options := json.loads(record or "{}").get("options")):
        return source
    with suppress(InputError):  # it has no such band or layer
        if isinstance(source, RasterList):
            if not source.has_masks and not _MASK_OPTIONS & source.reading.keys():
                masked = replace(source, reading={**source.reading, **options})
                if masked[0].attrs.get(GIVEN_MASK) == record:
                    return masked
        elif as_paths(source):
            opened = open_raster(source, **options)
            if opened.attrs.get(GIVEN_MASK) == record:
                return opened
    return source


def stored_record(text: str) -> str:
    """A saved model's record, once it is known to name only a raster's own bands or layer."""
    options = dict(json.loads(text)).get("options", {})
    if not options.keys() <= _MASK_OPTIONS or not options.get("mask", "a").isidentifier():
        raise ValueError("its mask is no band or layer")
    return text


def warn_if_unmasked(record: str | None, raster: xr.DataArray) -> None:
    """Warn if training was given a mask, and this raster has none."""
    if record is not None and GIVEN_MASK not in raster.attrs:
        notify(
            f"Warning: the model was trained with a `mask`, and {raster.encoding['source']} has "
            "none. Give it one if it has clouds or shadows, or they may be mapped as ground.",
            topic=(GIVEN_MASK, raster.data.name),
        )

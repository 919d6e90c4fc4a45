"""Mapping the scenes that a user lists: into one file, or into a folder with a map for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.outputs.maps import MAP_SUFFIXES, Origin, layer_files, map_job
from qfl_dask.io.outputs.staging import Inputs, Output
from qfl_dask.io.rasters.gdal_rasters import files_behind
from qfl_dask.io.rasters.raster_lists import RasterFiles, require_own_names
from qfl_dask.io.stores import ZarrFormat
from qfl_dask.locations import Location, suffix_of


@dataclass(frozen=True)
class SceneMaps:
    scenes: Sequence[RasterFiles]
    open_scene: Callable[[RasterFiles], xr.DataArray]
    classify: Callable[[xr.DataArray], xr.Dataset]
    layers: list[str]
    zarr_format: ZarrFormat
    facts: dict[str, object]  # all that a map depends on, besides its scene

    def paths(self, path: Location, suffix: str) -> list[Location]:
        """Of each scene's map. `suffix` is for those in a folder."""
        if suffix_of(path) in MAP_SUFFIXES:
            if len(self.scenes) > 1:
                raise InputError(
                    f"{len(self.scenes)} scenes need a folder for their maps, not {path}."
                )
            return [path]
        if suffix_of(path)[1:].isalpha() and not path.is_dir():
            raise InputError(f"{path} must end in .tif or .zarr, or be a folder for maps.")
        require_own_names(self.scenes)
        return [path / f"{scene.name}.{suffix}" for scene in self.scenes]

    @cached_property
    def _inputs(self) -> Inputs:
        files = (name for scene in self.scenes for name in (*scene.files, scene.mask) if name)
        return Inputs(source for name in files for source in files_behind(name))

    def write(self, scene: RasterFiles, output: Output) -> tuple[int, ...]:
        """Returns the map's shape. No map replaces a file of any of the scenes."""
        self._inputs.require_apart(*layer_files(output.path, self.layers))
        cube = self.open_scene(scene)
        origin = Origin.of(scene.files, cube, partial(self.open_scene, scene), **self.facts)
        map_job(mapped := self.classify(cube)[self.layers], output, self.zarr_format, origin)
        return mapped["map"].shape

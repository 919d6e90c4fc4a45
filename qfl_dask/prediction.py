"""Applying a fitted model to files: rasters become maps, and images become a table."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from qfl_dask.errors import AlreadyFinished, InputError, require_choice
from qfl_dask.inputs import guards_inputs, note_inputs
from qfl_dask.io.legends import Legend
from qfl_dask.io.outputs.maps import MAP_SUFFIXES, Origin, layer_files
from qfl_dask.io.outputs.staging import Output, require_no_input
from qfl_dask.io.rasters.gdal_rasters import files_behind
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.io.rasters.raster_lists import RasterList, open_rasters, require_own_names
from qfl_dask.io.stores import ZarrFormat, read_record
from qfl_dask.jobs.progress import section
from qfl_dask.jobs.side_by_side import run_each
from qfl_dask.kernels.devices import Device
from qfl_dask.loading import load
from qfl_dask.locations import (
    Location,
    PathLike,
    as_paths,
    is_path,
    is_url,
    locate,
    make_folder,
    stamp,
    suffix_of,
)
from qfl_dask.maps.map_jobs import Layer, MapJob, Results
from qfl_dask.maps.mosaics import open_mosaic
from qfl_dask.maps.writing import POLYGONS

if TYPE_CHECKING:
    import pandas as pd

    from qfl_dask.io.outputs.archives import Summary

_ONE_MAP = (*MAP_SUFFIXES, POLYGONS)


@dataclass(frozen=True)
class Prediction:
    """What a call of `predict` did.

    Attributes
    ----------
    written : each map or table that it wrote, with its (height, width) or its (rows,).
    finished : those that were there already, from the same inputs and settings.
    problems : a message for each raster that has no new map, or image that has no label.
    table : the counts of a table's rows, or None for maps.
    unclassified : for each map that it wrote, the share of the pixels with data that got no class,
        or no amount.
    quantities : the amounts that the maps hold, if the model is a `PixelRegressor`.
    layers : for each GeoTIFF map that it wrote, the files of its other layers, such as confidence.
    """

    written: dict[Location, tuple[int, ...]] = field(default_factory=dict)
    finished: list[Location] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    table: "Summary | None" = None
    unclassified: dict[Location, float] = field(default_factory=dict)
    quantities: list[str] = field(default_factory=list)
    layers: dict[Location, list[Location]] = field(default_factory=dict)


def _map_paths(rasters: RasterList, path: Location, map_format: str) -> list[Location]:
    if suffix_of(path) in _ONE_MAP:
        if len(rasters) > 1:
            raise InputError(
                f"{len(rasters)} rasters need a folder for their maps, not {path}. If they are "
                "tiles of one area, `mosaic=True` makes one map. If they are the bands of one "
                "scene, give `stack=True`."
            )
        return [path]
    if suffix_of(path)[1:].isalpha() and not path.is_dir():
        raise InputError(f"{path} must end in .tif, .zarr or .gpkg, or be a folder for maps.")
    require_own_names(rasters.files)
    return [path / f"{raster.name}.{map_format}" for raster in rasters.files]


def _files_of(rasters: RasterList) -> list[str]:
    return [name for raster in rasters.files for name in (*raster.files, raster.mask) if name]


class _Mapper:
    """Runs a job on each raster, and notes in `done` what became of its map."""

    def __init__(self, job: MapJob) -> None:
        self.job, self.done = job, Prediction(quantities=job.quantities)

    def _write(self, cube: xr.DataArray, output: Output, origin: Origin) -> None:
        mapped = self.job.classify(cube)
        try:
            share = self.job.write(mapped, output, origin)
            if share is not None:
                self.done.unclassified[output.path] = share
            self.done.written[output.path] = mapped["map"].shape[-2:]
            if suffix_of(output.path) in (".tif", ".tiff"):
                others = (str(name) for name in mapped if name != "map")
                self.done.layers[output.path] = layer_files(output.path, others)
        except AlreadyFinished:
            self.done.finished.append(output.path)

    def map_mosaic(self, rasters: RasterList, output: Output) -> Prediction:
        def reopen() -> xr.DataArray:
            return open_stored(open_mosaic(rasters))

        cube = reopen()
        origin = Origin.of(_files_of(rasters), cube, reopen, **self.job.facts)
        self._write(cube, output, origin)
        return self.done

    def map_cube(self, cube: xr.DataArray, output: Output) -> Prediction:
        """Map one opened cube. The job resumes only if the cube names the file that it is from."""
        source, origin = cube.encoding["source"], Origin()
        if is_url(source):  # which has lost its signature; the cube's identity follows the file
            origin = Origin.of([source], cube, lambda: cube, **self.job.facts)
        elif locate(source).exists():
            origin = Origin.of(
                [source], cube, lambda: cube, file=stamp(locate(source)), **self.job.facts
            )
        self._write(cube, output, origin)
        return self.done

    def map_rasters(self, rasters: RasterList, output: Output) -> Prediction:
        """Map each raster. One that fails does not stop the others; if all do, that is an error."""
        paths = _map_paths(rasters, output.path, self.job.results.map_format)
        # Before any is opened, since one raster's map may have the name of another raster.
        note_inputs(*(source for name in _files_of(rasters) for source in files_behind(name)))
        problems: dict[int, str] = {}

        def map_one(number: int) -> None:
            def reopen() -> xr.DataArray:
                return open_stored(rasters[number])

            raster = rasters.files[number]
            is_in_folder = paths[number] != output.path
            try:
                cube = reopen()
                origin = Origin.of(raster.files, cube, reopen, **self.job.facts)
                with section(raster.name) if is_in_folder else nullcontext():
                    self._write(cube, replace(output, path=paths[number]), origin)
            except InputError as error:
                if not is_in_folder:
                    raise
                problems[number] = f"{raster.name}: {error}"

        run_each(map_one, len(rasters), "Mapping rasters")
        if len(problems) == len(rasters):
            raise InputError(problems[0])
        return replace(
            self.done,
            written=dict(sorted(self.done.written.items(), key=str)),
            finished=sorted(self.done.finished, key=str),
            problems=[problems[number] for number in sorted(problems)],
        )


def _fitted_model(model: Any, trusted: Sequence[str]) -> Any:
    """The model itself, loaded if it is a path. Anything but a fitted model of qfl is refused."""
    if is_path(model):
        read_record(locate(model), "scene model", "pixel model")
        return load(model, trusted=trusted)
    if hasattr(model, "target_") or (hasattr(model, "classify") and hasattr(model, "classes_")):
        return model
    raise InputError(
        f"`model` must be a fitted classifier or regressor of qfl, not {type(model).__name__}."
    )


def _require_table(path: PathLike, sources: object, for_maps: Mapping[str, object]) -> None:
    """Refuse to label images unless they are files, `path` is a table, and `for_maps` are None."""
    from qfl_dask.io.outputs.result_tables import TABLE_SUFFIXES  # late, as maps do without

    if not sources or suffix_of(path) not in TABLE_SUFFIXES:
        raise InputError(
            f"{path} must end in .csv, .gpkg or .parquet, and the inputs be files: the labels "
            "of images are a table. To map a raster with this model, give `window`."
        )
    for name, value in for_maps.items():
        if value is not None:
            raise InputError(f"`{name}` is for maps, but without `window` this is a table.")


@guards_inputs("path")
def predict(
    model: Any,
    inputs: "Raster | Sequence[PathLike] | RasterList",
    path: PathLike,
    *,
    confidence: bool = False,
    probabilities: bool = False,
    novelty: bool = False,
    layers: Mapping[str, Layer] | None = None,
    legend: "PathLike | pd.DataFrame | None" = None,
    min_pixels: int | None = None,
    mosaic: bool = False,
    min_confidence: float | None = None,
    max_novelty: float = 1,
    match_radiometry: bool = False,
    window: int | None = None,
    step: int | None = None,
    zarr_format: ZarrFormat = 3,
    map_format: Literal["tif", "zarr", "gpkg"] = "tif",
    device: Device = "auto",
    overwrite: bool = False,
    update: bool = False,
    scratch: "PathLike | None" = None,
    trusted: Sequence[str] = (),
) -> Prediction:
    """Map rasters, or label images into a table, as `qfl predict` does. A second call resumes.

    Parameters
    ----------
    model : a fitted `PixelClassifier`, `PixelRegressor` or `SceneClassifier`, or the path of a
        saved one. A map of amounts always has its layers `lower`, `upper` and `novelty`.
    inputs : files, a folder, a store or a CSV manifest; or what `open_rasters` or `open_raster`
        returns. On a cluster, several rasters are mapped side by side.
    path : `.tif` or `.zarr` for a map, `.gpkg` for its polygons, or a folder for several maps.
        For images, `.csv`, `.gpkg` or `.parquet`.
    confidence, probabilities : also write these, as `write_map` does or as a table's columns.
    novelty : also map how unlike a pixel model's labels each pixel is.
    max_novelty, match_radiometry : as for `PixelClassifier.classify`.
    layers : more layers for each map, by name. Each is a function of what `classify` gives.
    legend : a table of class, code, name and colour for maps. Classes that share a code or a name
        merge.
    min_pixels : a minimum mapping unit. Smaller patches join a neighbour, as in `sieve`.
    mosaic : the rasters are tiles of one area, as for `open_mosaic`, and get one map.
    min_confidence : below this probability, the result is "unclassified".
    window, step : map rasters with a scene model, in windows of this side and this far apart.
    zarr_format : of a map. GDAL reads both; zarr-python before 3 needs 2.
    map_format : of the maps in a folder.
    device : where a scene model encodes. "auto" is the model's own.
    overwrite : replace an output that was made from something else.
    update : bring an output up to date, redoing only the files that are new or changed.
    scratch : a folder or URL that all workers can write to, if that of `path` is not.
    trusted : as for `load`, if `model` is a path.
    """
    require_choice("map_format", map_format, ("tif", "zarr", "gpkg"))
    if str(path).endswith("/") and suffix_of(path) not in (".zarr", ""):
        make_folder(locate(path))  # a folder with a dot in its name
    output, sources = Output.at(path, overwrite, update, scratch), as_paths(inputs)
    require_no_input(output.path)
    model = _fitted_model(model, trusted)
    is_of_scenes = hasattr(model, "classify_windows")
    if is_of_scenes and match_radiometry:
        raise InputError("`match_radiometry` is for pixel models.")
    if not is_of_scenes and (window is not None or step is not None):
        raise InputError("This model maps each pixel, so it takes no `window` or `step`.")
    if not is_of_scenes and device == "cuda":
        raise InputError("A pixel model computes on the CPU alone. Leave out `device=cuda`.")
    if is_of_scenes and device != "auto":
        model = copy.copy(model).set_params(device=device)

    if is_of_scenes and window is None:
        for_maps: dict[str, object] = {"step": step, "layers": layers or None, "legend": legend}
        for_maps |= {"min_pixels": min_pixels, "mosaic": mosaic or None}
        _require_table(path, sources, for_maps)
        columns = {"min_confidence": min_confidence, "probabilities": probabilities}
        columns |= {"max_novelty": max_novelty, "novelty": novelty}
        table = model.predict_to(sources, **columns, **vars(output))
        if table.n_new is None:
            return Prediction(finished=[output.path], problems=table.problems, table=table)
        return Prediction({output.path: (table.n_rows,)}, problems=table.problems, table=table)

    # Only those that differ from the defaults, as a map's receipt holds them.
    pixel_options: dict[str, Any] = {"match_radiometry": True} if match_radiometry else {}
    if max_novelty != 1:
        pixel_options["max_novelty"] = max_novelty
    results = Results(
        confidence,
        probabilities,
        min_confidence,
        window,
        step,
        zarr_format,
        map_format,
        novelty,
        pixel_options,
        None if legend is None else Legend.read(legend),
        min_pixels,
    )
    mapper = _Mapper(MapJob(model, results, layers or {}))
    if mosaic and suffix_of(path) not in _ONE_MAP:
        raise InputError(f"A mosaic is one map, so {path} must end in .tif, .zarr or .gpkg.")
    if not sources and not isinstance(inputs, RasterList):
        return mapper.map_cube(open_stored(open_mosaic(inputs) if mosaic else inputs), output)
    rasters = inputs if isinstance(inputs, RasterList) else open_rasters(sources)
    if not getattr(getattr(model, "bands_", None), "series", None):
        rasters = rasters.date_by_date()
    if not is_of_scenes:
        rasters = model.masked_alike(rasters)
    return mapper.map_mosaic(rasters, output) if mosaic else mapper.map_rasters(rasters, output)

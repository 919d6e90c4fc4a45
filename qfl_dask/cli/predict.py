"""`qfl predict`"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import Destination, Update, fail_if_any, report_archive, say_finished
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import AlreadyFinished, InputError

if TYPE_CHECKING:
    import xarray as xr

    from qfl_dask.io.outputs.staging import Output


@Parameter(name="*", group="Results")
@dataclass(frozen=True, kw_only=True)
class Results:
    confidence: bool = False
    """Also map the confidence: NAME.confidence.tif, or a variable in zarr."""
    probabilities: bool = False
    """Also write each class's probability: NAME.probability.tif, a variable, or columns."""
    min_confidence: float | None = None
    """Below this share, from 0 to 1, the result is 'unclassified'."""
    window: int | None = None
    """Map rasters with a scene model, in windows of this many pixels a side."""
    step: int | None = None
    """The pixels between windows, and the side of a cell of the map. Default: the window."""
    zarr_format: Literal[2, 3] = 3
    """Of a map. GDAL before 3.11 needs 2."""
    map_format: Literal["tif", "zarr"] = "tif"
    """Of the maps in a folder."""


DEFAULT_RESULTS = Results()


def _map(
    classify: "Callable[[xr.DataArray], xr.Dataset]",
    facts: dict[str, str],
    inputs: list[str],
    output: "Output",
    results: Results,
    reading: Reading,
    computing: Computing,
) -> None:
    """In a folder of maps, one scene that fails does not stop the others."""
    from qfl_dask.io.outputs.scene_maps import SceneMaps
    from qfl_dask.jobs.progress import section

    layers = ["map"] + ["confidence"] * results.confidence + ["probability"] * results.probabilities
    rasters = reading.rasters(inputs)
    scenes, known, problems = rasters.files, {"setting": results, **facts}, []
    maps = SceneMaps(
        scenes, lambda x: rasters[scenes.index(x)], classify, layers, results.zarr_format, known
    )
    paths = maps.paths(output.path, results.map_format)
    is_folder = paths != [output.path]
    with computing.session():
        for scene, path in zip(scenes, paths, strict=True):
            try:
                with section(scene.name) if is_folder else nullcontext():
                    shape = maps.write(scene, replace(output, path=path))
                print("Wrote {}: {:,}×{:,} pixels.".format(path, *shape))
            except AlreadyFinished:
                say_finished(path)
            except InputError as error:
                problems.append(f"{scene.name}: " * is_folder + str(error))
    if len(problems) == len(scenes):
        raise InputError(problems[0])
    fail_if_any(problems, len(scenes), "scenes have no new map", "The others are finished.")


def predict(
    model: Annotated[str, Parameter(help="What `scenes train` or `pixels train` wrote.")],
    inputs: Annotated[
        list[str], Parameter(help="Images, rasters, folders of them, a store or a CSV manifest.")
    ],
    /,
    *,
    destination: Destination,
    update: Update = False,
    results: Results = DEFAULT_RESULTS,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Label images into a .csv, .gpkg or .parquet; or map rasters into a .tif, .zarr or folder."""
    from qfl_dask.io.outputs.staging import Inputs
    from qfl_dask.io.stores import read_record
    from qfl_dask.locations import locate, make_folder, suffix_of

    if destination.path.endswith("/") and suffix_of(destination.path) not in (".zarr", ""):
        make_folder(locate(destination.path))
    output, rest = destination.output(computing, update), (results, reading, computing)
    Inputs(inputs).require_apart(output.path)
    is_windowed = results.window is not None or results.step is not None
    if read_record(locate(model), "scene model", "pixel model")["kind"] == "pixel model":
        from qfl_dask.pixels.model import PixelModel

        if is_windowed:
            raise InputError(f"{model} maps each pixel, so it takes no --window or --step.")
        pixels = PixelModel.read(locate(model))
        classify = partial(pixels.classify, min_confidence=results.min_confidence)
        return _map(classify, {"model": pixels.to_data().checksum()}, inputs, output, *rest)

    from qfl_dask.io.outputs.result_tables import TABLE_SUFFIXES
    from qfl_dask.scenes.archives import label_archive
    from qfl_dask.scenes.descriptors import as_scenes
    from qfl_dask.scenes.model import SceneModel
    from qfl_dask.scenes.windows.mapping import map_windows

    trained = SceneModel.read(locate(model)).on(computing.encoder)
    if results.window is not None:
        step = results.window if results.step is None else results.step
        windows = {"window": results.window, "step": step, "min_confidence": results.min_confidence}
        classify = partial(map_windows, trained, **windows)  # type: ignore[arg-type]
        facts = {"model": trained.to_data().checksum(), "device": computing.encoder}
        return _map(classify, facts, inputs, output, *rest)
    if is_windowed or suffix_of(output.path) not in TABLE_SUFFIXES:
        raise InputError(
            f"{output.path} must end in .csv, .gpkg or .parquet: the labels of images are a table. "
            "To map a raster with this model, give --window."
        )
    reading.require_unused("without --window these are images")
    images = as_scenes(inputs)
    with computing.session():
        summary = label_archive(
            images, trained, output, results.min_confidence, results.probabilities
        )
    return report_archive(summary, output.path)

"""`qfl pixels ...`"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from cyclopts import App, Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import JsonFile, Output, Overwrite, json_output, print_accuracy
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import InputError
from qfl_dask.pixels.settings import ProfileName, RotationName
from qfl_dask.scenes.settings import Preset

if TYPE_CHECKING:
    import xarray as xr

    from qfl_dask.pixels.training import PixelRecipe

app = App(name="pixels", help="Map multi- and hyperspectral rasters with rotation ensembles.")

RasterFile: TypeAlias = Annotated[
    Path, Parameter(help="A GeoTIFF or other GDAL raster, a zarr store, or a .mat or .npy file.")
]


@Parameter(name="*", group="Labels")
@dataclass(frozen=True, kw_only=True)
class LabelFlags:
    labels: Path
    """A raster of class numbers, on the same grid."""
    label_variable: str | None = None
    """The array to take, where the file has several."""
    unlabelled: int | None = None
    """The value that is no class. Default: the file's nodata value, or else 0."""

    def open(self, cube: "xr.DataArray") -> "xr.DataArray":
        from qfl_dask.io.labels.opening import open_labels

        return open_labels(
            self.labels, like=cube, variable=self.label_variable, unlabelled=self.unlabelled
        )


@Parameter(name="*", group="Method")
@dataclass(frozen=True, kw_only=True)
class MethodFlags:
    preset: Preset = "default"
    """The values of the flags left out."""
    random_state: Annotated[int, Parameter(name="--seed")] = 0
    """The seed of every random choice."""
    rotation: RotationName | None = None
    """How each subset of features is transformed."""
    profile: ProfileName | None = None
    """Openings and closings by reconstruction, or plain."""
    profile_components: int | None = None
    """The principal components that get a profile."""
    radii: str | None = None
    """The disks' radii, such as 1-30 or 2,4,8."""
    weights: str | None = None
    """Of spectrum, gradient and profile, such as 1,1,10; or auto, to find them from the labels."""
    n_estimators: Annotated[int | None, Parameter(name="--trees")] = None
    """T, the members of the ensemble."""
    n_subsets: Annotated[int | None, Parameter(name="--subsets")] = None
    """K, the parts that each kind of feature is cut into."""
    n_components: Annotated[int | None, Parameter(name="--components")] = None
    """d, the components kept from each part."""
    n_neighbours: Annotated[int | None, Parameter(name="--neighbours")] = None
    """Of a sample, in the graph methods."""
    ridge: float | None = None
    """Steadies the graph methods, in units of the mean diagonal."""

    def recipe(self) -> "PixelRecipe":
        from qfl_dask.pixels.training import preset_recipe

        changes = {name: value for name, value in asdict(self).items() if value is not None}
        try:
            if self.radii is not None:
                first, dash, last = self.radii.partition("-")
                listed = range(int(first), int(last) + 1) if dash else self.radii.split(",")
                changes["radii"] = listed if dash else list(map(int, listed))
            if self.weights not in (None, "auto"):
                changes["weights"] = tuple(map(float, changes["weights"].split(",")))
        except ValueError:
            raise InputError(
                "Write --radii like 1-30 or 2,4,8, and --weights like 1,1,10."
            ) from None
        return preset_recipe(**changes)


DEFAULT_METHOD = MethodFlags()


@app.command(sort_key=1)
def train(
    raster: RasterFile,
    /,
    *,
    labelling: LabelFlags,
    output: Output,
    per_class: Annotated[
        int | None, Parameter(help="Use at most this many pixels a class.")
    ] = None,
    overwrite: Overwrite = False,
    reading: Reading = DEFAULT_READING,
    method: MethodFlags = DEFAULT_METHOD,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Train a model on the labelled pixels of a raster."""
    from qfl_dask.io.model_store import write_model
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.pixels.training import train_pixel_model

    cube = reading.open(raster)
    labels, recipe = labelling.open(cube), method.recipe()
    with staged(output, "pixel model", overwrite) as target, computing.session():
        model, counts = train_pixel_model(cube, labels, recipe, per_class)
        write_model(target, "pixel model", model.to_data())
    classes = ", ".join(map(str, model.classes))
    print(f"Wrote {output}: classes {classes}, from {counts['used']:,} pixels.")
    _mention_nodata(counts["without_data"])
    if dropped := sorted(set(range(len(cube))) - set(model.bands.used)):
        print(
            f"Band(s) {', '.join(str(band + 1) for band in dropped)} had no data, and are unused."
        )


@app.command(sort_key=2)
def evaluate(
    raster: RasterFile,
    /,
    *,
    labelling: LabelFlags,
    split: Annotated[Literal["random"], Parameter(help="How pixels are held out.")] = "random",
    per_class: Annotated[
        int | None,
        Parameter(help="Train on this many pixels a class, as the paper does. Default: 5 folds."),
    ] = None,
    repeats: Annotated[int | None, Parameter(help="Default: 10 with --per-class, else 1.")] = None,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
    reading: Reading = DEFAULT_READING,
    method: MethodFlags = DEFAULT_METHOD,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Measure accuracy on labelled pixels that are held out."""
    from qfl_dask.evaluation.pixels import evaluate_pixels

    cube = reading.open(raster)
    labels, recipe = labelling.open(cube), method.recipe()
    if repeats is None:
        repeats = 10 if per_class else 1
    with json_output(json_file, overwrite) as save, computing.session():
        result = evaluate_pixels(cube, labels, recipe, per_class, repeats)
        save(result)
    print(f"{result['n_labelled']:,} labelled pixels, {result['protocol']}, {repeats} repeat(s).")
    for name, count in result["training_pixels"].items():
        if per_class and count < per_class:
            print(f"Class {name} is small, and trained on {count} pixel(s).")
    print_accuracy(result)
    print(f"Mean member accuracy {result['mean_member_accuracy']['mean']:.2%}")
    print(f"Coincident failure diversity {result['diversity']['mean']:.2f}")
    print("Overall accuracy of the baselines:")
    for name, measures in result["baselines"].items():
        print(f"  {name:<22}{measures['overall_accuracy']['mean']:7.2%}")
    print(
        f"A {split} split tests pixels beside the training ones. It says how well labelled fields "
        "are filled in, and little about new ground."
    )
    _mention_nodata(result["n_without_data"])


def predict(
    model: Path, cube: "xr.DataArray", output: Path, overwrite: bool, computing: Computing
) -> None:
    from qfl_dask.io.outputs.maps import map_writer
    from qfl_dask.pixels.model import PixelModel

    classes = PixelModel.read(model).predict(cube)
    with map_writer(output, overwrite) as write, computing.session():
        write(classes)
    print("Wrote {}: {:,}×{:,} pixels.".format(output, *classes.shape))


def _mention_nodata(count: int) -> None:
    if count:
        print(f"{count:,} labelled pixel(s) are nodata in the raster, and were left out.")

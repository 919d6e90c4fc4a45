"""`qfl pixels ...`"""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from cyclopts import App, Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Destination, Findings
from qfl_dask.cli.raster_flags import (
    DEFAULT_LABELS,
    DEFAULT_READING,
    LabelFlags,
    Reading,
    examples_facts,
)
from qfl_dask.errors import InputError, few
from qfl_dask.features.quaternion.settings import Preset
from qfl_dask.pixels.settings import ProfileName, RotationName

if TYPE_CHECKING:
    from qfl_dask.pixels.training import PixelRecipe

app = App(name="pixels", help="Map multi- and hyperspectral rasters with rotation ensembles.")

Rasters: TypeAlias = Annotated[
    list[str], Parameter(help="Rasters, each a scene; a folder of them; or a CSV manifest.")
]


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
    """Of each group of features, such as 1,1,10 for paper; or auto, from the labels."""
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
        recipe = preset_recipe(**changes)
        if recipe.settings.rotation == "discriminant" and changes.keys() & {
            "ridge",
            "n_neighbours",
        }:
            raise InputError("--ridge and --neighbours are for graph methods. Add a --rotation.")
        return recipe


DEFAULT_METHOD = MethodFlags()


@app.command(sort_key=1)
def train(
    rasters: Rasters,
    /,
    *,
    labelling: LabelFlags = DEFAULT_LABELS,
    destination: Destination,
    per_class: Annotated[
        int | None, Parameter(help="Use at most this many pixels a class.")
    ] = None,
    reading: Reading = DEFAULT_READING,
    method: MethodFlags = DEFAULT_METHOD,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Train a model on the labelled pixels of one or more rasters."""
    from qfl_dask.io.model_store import write_model
    from qfl_dask.io.outputs.staging import model_job
    from qfl_dask.pixels.training import train_pixel_model
    from qfl_dask.reports.accuracy import left_out_parts

    examples, recipe = labelling.examples(rasters, reading), method.recipe()
    output, facts = destination.output(computing), examples_facts(examples, recipe, per_class)
    with model_job(output, "pixel model", **facts) as job, computing.session():
        model, counts, left_out = train_pixel_model(examples, recipe, per_class)
        write_model(job.target, "pixel model", model.to_data())
    print(f"Wrote {output.path}: {len(counts)} classes, from {counts.sum():,} pixels.")
    for number, count in zip(model.classes.tolist(), counts, strict=True):
        print(f"  {number} {model.names.get(number, '')}".rstrip() + f": {count:,}")
    for sentence in left_out_parts(left_out):
        print(sentence)
    if dropped := sorted(set(range(model.bands.layout.count)) - set(model.bands.used)):
        print(f"Unused, as bad or without data: band(s) {few((x + 1 for x in dropped), 60)}.")


@app.command(sort_key=2)
def evaluate(
    rasters: Rasters,
    /,
    *,
    labelling: LabelFlags = DEFAULT_LABELS,
    split: Annotated[
        Literal["random", "spatial"] | None,
        Parameter(help="How pixels are held out. Default: spatial for polygons, else random."),
    ] = None,
    per_class: Annotated[
        int | None, Parameter(help="Train on this many pixels a class. Default: all.")
    ] = None,
    repeats: Annotated[
        int | None, Parameter(help="Default: 1; or with --per-class 10, and 2 if spatial.")
    ] = None,
    block_size: Annotated[
        int | None,
        Parameter(help="Hold out blocks of this side, in pixels. Default: polygons, or 20 and up."),
    ] = None,
    buffer: Annotated[
        int | None, Parameter(help="Train on no pixel this near a tested one. Default: 5 and up.")
    ] = None,
    findings: Findings = DEFAULT_FINDINGS,
    reading: Reading = DEFAULT_READING,
    method: MethodFlags = DEFAULT_METHOD,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Measure accuracy on labelled pixels that are held out."""
    from qfl_dask.evaluation.splits import Protocol
    from qfl_dask.io.outputs.staging import facts_of
    from qfl_dask.reports.pixels import pixel_report

    protocol = Protocol(split, per_class, repeats, block_size, buffer)
    examples, recipe = labelling.examples(rasters, reading), method.recipe()
    from qfl_dask.reports.delivery import deliver

    with computing.session():
        print(
            deliver(
                lambda: pixel_report(examples, recipe, protocol),
                lambda: facts_of(**examples_facts(examples, recipe, protocol)),
                **vars(findings),
            )
        )

"""`qfl pixels ...`"""

import sys
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from cyclopts import App, Parameter

import qfl_dask as qfl
from qfl_dask.choices import PresetName, ProfileName, RotationName
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.label_flags import DEFAULT_LABELS, LabelFlags
from qfl_dask.cli.messages import with_flags
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Destination, Findings
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import AlreadyFinished, InputError, few, refuse_for_amounts

if TYPE_CHECKING:
    from qfl_dask.io.rasters.raster_lists import RasterList

app = App(name="pixels", help="Map multi- and hyperspectral rasters with rotation ensembles.")

Rasters: TypeAlias = Annotated[
    list[str], Parameter(help="Rasters, each a scene; a folder of them; or a CSV manifest.")
]


@Parameter(name="*", group="Labels")
@dataclass(frozen=True, kw_only=True)
class AmountFlags:
    quantity: bool = False
    """The labels are amounts, not classes. --label-field may list several, with commas."""
    fractions: Annotated[bool | None, Parameter(negative="--no-fractions")] = None
    """Whether they are finer classes, whose shares are mapped. Default: if they look so."""

    @property
    def are_given(self) -> bool:
        return self.quantity or bool(self.fractions)

    def rasters(self, sources: list[str], labelling: LabelFlags, reading: Reading) -> "RasterList":
        options = labelling.options | ({"fractions": self.fractions} if self.are_given else {})
        return reading.rasters(sources, labels=labelling.labels, label_options=options)


DEFAULT_AMOUNTS = AmountFlags()


@Parameter(name="*", group="Method")
@dataclass(frozen=True, kw_only=True)
class MethodFlags:
    preset: PresetName = "default"
    """The values of the flags left out."""
    random_state: Annotated[int, Parameter(name="--seed")] = 0
    """The seed of every random choice."""
    rotation: RotationName | None = None
    """Use trees, and transform each subset of features so."""
    profile: ProfileName | None = None
    """Openings and closings by reconstruction, or plain. The default preset has none."""
    profile_components: int | None = None
    """The principal components that get a profile."""
    radii: str | None = None
    """The disks' radii, such as 1-30 or 2,4,8."""
    weights: str | None = None
    """Of each group of features, such as 1,1,10 for paper; or auto, from the labels."""
    n_estimators: Annotated[int | None, Parameter(name="--trees")] = None
    """T, the number of trees."""
    n_subsets: Annotated[int | None, Parameter(name="--subsets")] = None
    """K, the parts that each kind of feature is cut into."""
    n_components: Annotated[int | None, Parameter(name="--components")] = None
    """d, the components kept from each part, or by each of the default's members."""
    n_neighbours: Annotated[int | None, Parameter(name="--neighbours")] = None
    """Of a sample, in the graph methods."""
    ridge: float | None = None
    """Steadies the graph methods, in units of the mean diagonal."""

    def regressor(self) -> "qfl.PixelRegressor":
        changes = {name: value for name, value in asdict(self).items() if value is not None}
        own = {x: changes.pop(x) for x in ("random_state", "n_components") if x in changes}
        refuse_for_amounts(**changes | {"preset": self.preset != "default"})
        return qfl.PixelRegressor(ensemble=qfl.KernelRotationRegressor(**own))

    def model(self) -> "qfl.PixelClassifier":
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
        model = qfl.PixelClassifier.from_preset(**changes)
        rotation = getattr(model.ensemble, "rotation", None)
        if rotation in (None, "discriminant") and changes.keys() & {"ridge", "n_neighbours"}:
            raise InputError("--ridge and --neighbours are for graph methods. Add a --rotation.")
        if rotation and self.preset == "default":
            print(
                "--rotation, --trees, --subsets and --weights are for trees, so trees replace the "
                "default's kernel machines. They are usually less accurate on unlabelled ground.",
                file=sys.stderr,
            )
        if self.preset == "default" and changes.keys() & {"profile", "profile_components", "radii"}:
            print(
                "--profile, --profile-components and --radii add a morphological profile, which "
                "the default preset does not have.",
                file=sys.stderr,
            )
        return model


DEFAULT_METHOD = MethodFlags()


def _print_classes(model: "qfl.PixelClassifier", path: str) -> None:
    counts = model.class_counts_
    print(f"Wrote {path}: {len(counts)} classes, from {counts.sum():,} pixels.")
    for number, count in zip(model.classes_.tolist(), counts, strict=True):
        print(f"  {number} {model.class_names_.get(number, '')}".rstrip() + f": {count:,}")


def _print_amounts(model: "qfl.PixelRegressor", path: str) -> None:
    names, whole = model.quantities_, model.target_.bounds.whole
    what = f"fractions that sum to {whole}" if whole else "amount(s)"
    print(f"Wrote {path}: {len(names)} {what}, from {model.n_pixels_:,} pixels.")
    for name, (mean, least, most) in zip(names, model.target_.usual.T, strict=True):
        print(f"  {name}: from {least:.4g} to {most:.4g}, with a mean of {mean:.4g}")


@app.command(sort_key=1)
def train(
    rasters: Rasters,
    /,
    *,
    labelling: LabelFlags = DEFAULT_LABELS,
    amounts: AmountFlags = DEFAULT_AMOUNTS,
    destination: Destination,
    per_class: Annotated[
        int | None, Parameter(help="Use at most this many pixels a class.")
    ] = None,
    reading: Reading = DEFAULT_READING,
    method: MethodFlags = DEFAULT_METHOD,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Train a model on the labelled pixels of one or more rasters."""
    from qfl_dask.reports.accuracy import left_out_parts, unlike_part

    model = method.regressor() if amounts.are_given else method.model()
    inputs, path = amounts.rasters(rasters, labelling, reading), destination.path
    options: dict[str, Any] = {"overwrite": destination.overwrite, "scratch": computing.scratch}
    if amounts.are_given:
        refuse_for_amounts(per_class=per_class)
    else:
        options["per_class"] = per_class
    with computing.session():
        if not model.fit_to(inputs, path, **options):
            raise AlreadyFinished(path)
    if isinstance(model, qfl.PixelClassifier):
        _print_classes(model, path)
    else:
        _print_amounts(model, path)
    bands = model.bands_.given
    for sentence in left_out_parts(model.left_out_):
        print(with_flags(sentence))
    if dropped := sorted(set(range(bands.layout.count)) - {*bands.used, *model.smooth_bands_}):
        print(f"Unused, as bad or without data: band(s) {few((x + 1 for x in dropped), 60)}.")
    if smooth := few(x + 1 for x in model.smooth_bands_):
        print(
            f"Unused, as smooth and no better than chance at parting the classes: band(s) "
            f"{smooth}. If such a band matters, label more places."
        )
    print(unlike_part(model.unlike_share_, amounts.are_given))


@app.command(sort_key=2)
def evaluate(
    rasters: Rasters,
    /,
    *,
    labelling: LabelFlags = DEFAULT_LABELS,
    amounts: AmountFlags = DEFAULT_AMOUNTS,
    split: Annotated[
        Literal["random", "spatial", "scenes"] | None,
        Parameter(
            help="How pixels are held out; scenes also holds out the seasons of a series. "
            "Default: spatial for polygons or amounts."
        ),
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
    mistakes: Annotated[
        str | None,
        Parameter(
            group="Output",
            help="Also write the mistakes, and the labels that look wrong, to this GeoPackage.",
        ),
    ] = None,
    reading: Reading = DEFAULT_READING,
    method: MethodFlags = DEFAULT_METHOD,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Measure accuracy on labelled pixels that are held out."""
    protocol = {"split": split, "per_class": per_class, "repeats": repeats}
    options: dict[str, Any] = (
        protocol
        | {"block_size": block_size, "buffer": buffer, "mistakes": mistakes}
        | vars(findings)
    )
    model = method.regressor() if amounts.are_given else method.model()
    with computing.session():
        inputs = amounts.rasters(rasters, labelling, reading)
        print(with_flags(qfl.evaluate_pixels(inputs, model=model, **options)))


@app.command(sort_key=3)
def features(
    model: Annotated[str, Parameter(help="What `pixels train` wrote.")],
    rasters: Rasters,
    /,
    *,
    destination: Destination,
    labelling: LabelFlags = DEFAULT_LABELS,
    amounts: AmountFlags = DEFAULT_AMOUNTS,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Write a model's features: of a whole raster as .zarr, or of the labelled pixels as .csv."""
    if not isinstance(fitted := qfl.load(model), qfl.PixelClassifier | qfl.PixelRegressor):
        raise InputError(f"{model} is not a pixel model.")
    amounts = replace(amounts, quantity=isinstance(fitted, qfl.PixelRegressor))
    if amounts.fractions and not amounts.quantity:
        raise InputError(f"`fractions` is for a model of amounts, and {model} maps classes.")
    inputs, path = amounts.rasters(rasters, labelling, reading), destination.path
    options: dict[str, Any] = {"overwrite": destination.overwrite, "scratch": computing.scratch}
    with computing.session():
        if not fitted.transform_to(inputs, path, **options):
            raise AlreadyFinished(path)
    print(f"Wrote {path}: {len(fitted.stack_.names):,} features.")

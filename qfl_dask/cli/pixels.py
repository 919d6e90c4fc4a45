"""`qfl pixels ...`"""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from cyclopts import App, Parameter

import qfl_dask as qfl
from qfl_dask.cli.arguments import LABELS, OUTPUT
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.label_flags import DEFAULT_LABELS, LabelFlags
from qfl_dask.cli.messages import with_flags
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Destination, Findings
from qfl_dask.cli.pixel_flags import DEFAULT_METHOD, MethodFlags
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import AlreadyFinished, InputError, counted, few, refuse_for_amounts

if TYPE_CHECKING:
    from qfl_dask.io.rasters.raster_lists import RasterList

_MOST_MISTYPED = 2  # labelled pixels

app = App(
    name="pixels",
    help="Train or evaluate a model that maps rasters, from labelled polygons or points.",
)

Rasters: TypeAlias = Annotated[
    list[str],
    Parameter(
        help="One or more rasters, a folder of them, or a CSV with the column 'raster'. With a "
        "column 'date' too, it is a time series. For the band files of one scene, add --stack."
    ),
]


@Parameter(name="*", group=LABELS)
@dataclass(frozen=True, kw_only=True)
class AmountFlags:
    quantity: bool = False
    """The labels are amounts such as biomass, not classes. --label-field may list several: A,B."""
    fractions: Annotated[bool | None, Parameter(negative="--no-fractions")] = None
    """Map each class's share of a pixel, from finer class labels. --quantity also detects those."""

    @property
    def are_given(self) -> bool:
        return self.quantity or bool(self.fractions)

    def rasters(self, sources: list[str], labelling: LabelFlags, reading: Reading) -> "RasterList":
        options = labelling.options | ({"fractions": self.fractions} if self.are_given else {})
        return reading.rasters(sources, labels=labelling.labels, label_options=options)


DEFAULT_AMOUNTS = AmountFlags()


def _print_classes(model: "qfl.PixelClassifier", path: str) -> None:
    counts = model.class_counts_
    print(f"Wrote {path}: {len(counts)} classes, from {counts.sum():,} pixels.")
    for number, count in zip(model.classes_.tolist(), counts, strict=True):
        print(f"  {number} {model.class_names_.get(number, '')}".rstrip() + f": {count:,}")
    names = set(model.class_names_.values())
    for number in model.classes_[counts <= _MOST_MISTYPED].tolist():
        name = model.class_names_.get(number, "")
        for similar in get_close_matches(name, names - {name}, 1, cutoff=0.8):
            print(f"Class {name} has hardly any labels. Is it {similar}, mistyped?")


def _print_amounts(model: "qfl.PixelRegressor", path: str) -> None:
    names, whole = model.quantities_, model.target_.bounds.whole
    what = f"{len(names)} fractions that sum to {whole}" if whole else counted(len(names), "amount")
    print(f"Wrote {path}: {what}, from {model.n_pixels_:,} pixels.")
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
    """Train a model on the labelled pixels of a raster or a time series.

    qfl pixels train scene.tif --labels polygons.gpkg -o model.qfl
    qfl pixels train B2.tif B3.tif B4.tif --stack --labels points.csv -o model.qfl
    qfl pixels train dates.csv --labels plots.gpkg --quantity -o biomass.qfl
    """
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
            help="What is held out for testing: random pixels, whole polygons or blocks, or whole "
            "scenes or seasons. Default: spatial for polygons and amounts, else random."
        ),
    ] = None,
    per_class: Annotated[
        int | None, Parameter(help="Train on this many pixels a class. Default: all.")
    ] = None,
    repeats: Annotated[
        int | None,
        Parameter(
            help="How many times to split. Default: 1; with --per-class, 10, or 2 if spatial."
        ),
    ] = None,
    block_size: Annotated[
        int | None,
        Parameter(
            help="Hold out square blocks of this many pixels a side. Default: whole polygons, or "
            "for other labels at least 20."
        ),
    ] = None,
    buffer: Annotated[
        int | None,
        Parameter(
            help="Do not train within this many pixels of a tested one. Default: at least 5."
        ),
    ] = None,
    findings: Findings = DEFAULT_FINDINGS,
    mistakes: Annotated[
        str | None,
        Parameter(
            group=OUTPUT,
            help="Also write the mistakes, and the labels that look wrong, to this GeoPackage.",
        ),
    ] = None,
    reading: Reading = DEFAULT_READING,
    method: MethodFlags = DEFAULT_METHOD,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Measure accuracy: train on some of the labels, and test on the others.

    qfl pixels evaluate scene.tif --labels polygons.gpkg --report accuracy.html
    """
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
    model: Annotated[str, Parameter(help="A model that `qfl pixels train` wrote.")],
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

"""Xia and others: baselines, rotations, diversity and three sweeps, on Indian Pines and Salinas."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.choices import ProfileName
from qfl_dask.errors import InputError, counted, few
from qfl_dask.evaluation.metrics import MEASURES
from qfl_dask.evaluation.pixels import Trial, measures_of, run_trials
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.io.labels.opening import as_examples
from qfl_dask.io.samples import CLASS_NAMES, indian_pines
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_in_class
from qfl_dask.locations import existing
from qfl_dask.pixels.classifier import PixelClassifier
from qfl_dask.pixels.labelled import LabelledPixels, read_training_set
from qfl_dask.pixels.table import feature_table
from qfl_dask.reports.report import Part, Plate, Plates, Report, Table
from qfl_dask.reproduce import published

TITLES = {"indian-pines": "Indian Pines", "salinas": "Salinas"}

_STEMS = {"indian-pines": "indian.?pines|92av3", "salinas": "salinas"}
_PROFILES: dict[str, dict[str, Any]] = {
    "indian-pines": {},  # 3 × 61 features
    "salinas": {"profile_components": 4, "radii": range(1, 26)},  # 4 × 51
}
_N_CLASSES, _PER_CLASS, _MINOR_CLASS = 16, 10, 30
_SWEEPS = {
    "per_class": ("Training pixels a class", (5, 10, 20, 30, 50)),
    "n_subsets": ("Subsets, K", (2, 5, 10, 20)),
    "n_components": ("Components a subset, d", (2, 5, 10, 20)),
}
_OF_MEMBERS = {"mean_member_accuracy": "Mean member accuracy", "diversity": "Diversity"}
_WHY_PARALLEL_IS_LOW = (
    "Our parallel baseline is low because every first tree is right on all training pixels, so "
    "the second cannot learn which to trust."
)


class _Point(NamedTuple):
    rotation: str
    per_class: int = _PER_CLASS
    n_subsets: int = 5
    n_components: int = 10


@dataclass(frozen=True)
class _Draws(Protocol):
    """As in the paper's sweep, a minor class never trains on more than ten."""

    def splits(
        self, labelled: LabelledPixels, targets: Array, random: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        if not self.per_class or self.per_class <= _PER_CLASS:
            yield from super().splits(labelled, targets, random)
            return
        sizes = np.bincount(targets)
        quotas = np.minimum(np.where(sizes < _MINOR_CLASS, _PER_CLASS, self.per_class), sizes - 1)
        training = rank_in_class(targets, random) < quotas.clip(1)[targets]
        yield training, ~training


def find_files(data_set: str, folder: str | None) -> tuple[str, str]:
    """The cube and the truth, as they are distributed. The paper's cubes have all their bands."""
    if folder is None:
        cube, truth = indian_pines()
        return str(cube), str(truth)
    pattern = re.compile(rf"({_STEMS[data_set]}).*\.(mat|npy|tif|lan|gis)", re.IGNORECASE)
    listed = existing(folder).iterdir() if existing(folder).is_dir() else ()
    files = sorted((x for x in listed if pattern.fullmatch(x.name)), key=lambda x: len(x.name))
    truths = [x for x in files if x.stem.lower().endswith("gt")]
    cubes = [x for x in files if x not in truths]
    if not cubes or not truths:
        stem = TITLES[data_set].replace(" P", "_p")
        raise InputError(
            f"{folder} must be a folder with {stem}.mat or {stem}_corrected.mat, and "
            f"{stem}_gt.mat. It has {few(x.name for x in files) or 'none of them'}."
        )
    return str(cubes[0]), str(truths[0])


def _tables(data_set: str, methods: Mapping[str, Any]) -> Iterator[Table]:
    def row(title: str, measure: str, names: Sequence[str]) -> list[str]:
        theirs = published.pixel_figures(data_set, measure)
        ours = (methods[x].get(measure) or methods[x]["class_recall"].get(measure) for x in names)
        pairs = zip(ours, map(theirs.get, names), strict=True)
        return [title, *(published.beside(*pair) for pair in pairs)]

    rows = dict(MEASURES)
    if data_set == "indian-pines":
        rows = {str(x): CLASS_NAMES.get(x, str(x)) for x in methods["PCA"]["classes"]} | rows
    number = 1 if data_set == "indian-pines" else 2
    for title, names, measures in (
        (f"Table {number}: one tree", list(published.BASELINES.values()), rows),
        (f"Table {number}: rotation ensembles", published.ROTATIONS, rows),
        ("Table 3: their members", published.ROTATIONS, _OF_MEMBERS),
    ):
        yield Table(title, [["", *names], *(row(x, key, names) for key, x in measures.items())])


def _sweep_table(title: str, lines: Mapping[str, Mapping[str, Any]]) -> Table:
    values = lines[published.ROTATIONS[0]]
    rows = ([x, *(published.beside(line[x], None) for line in lines.values())] for x in values)
    return Table(f"Figure 2: {title}", [[title, *lines], *rows])


def reproduce_pixels(
    data_set: str,
    files: tuple[str, str],
    profile: ProfileName,
    seed: int,
    repeats: int | None,
    only: Sequence[str],
) -> Report:
    """The features are computed once. Each repeat of each distinct point is then one task."""
    fixed: dict[str, Any] = _PROFILES[data_set] | {"profile": profile, "random_state": seed}
    training, repeats = read_training_set(as_examples(*files), seed), repeats or 10
    kinds, _ = PixelClassifier.from_preset("paper", **fixed).checked_parts()
    table = feature_table(training, kinds)
    classes = np.unique(training.pixels.classes)
    usual = {name: _Point(name.lower()) for name in published.ROTATIONS}
    sweeps = {
        field: {name: {n: x._replace(**{field: n}) for n in values} for name, x in usual.items()}  # type: ignore[arg-type]
        for field, (_, values) in (_SWEEPS if "sweeps" in only else {}).items()
    }
    swept = (x for lines in sweeps.values() for line in lines.values() for x in line.values())
    points = list(dict.fromkeys([*usual.values(), *swept]))

    def trials_of(point: _Point) -> list[Trial]:
        changes = point._asdict()
        protocol = _Draws("random", changes.pop("per_class"))
        ensemble = PixelClassifier.from_preset("paper", **fixed, **changes).ensemble
        with_baselines = point == points[0]  # all points draw alike
        return [Trial(ensemble, protocol, seed, n, with_baselines) for n in range(repeats)]

    done = run_trials(table, [trial for point in points for trial in trials_of(point)])
    at = {x: measures_of(done[i * repeats :][:repeats], classes) for i, x in enumerate(points)}
    baselines = at[points[0]]["baselines"]
    methods = {title: baselines[name] for name, title in published.BASELINES.items()}
    methods |= {name: at[point] | {"baselines": {}} for name, point in usual.items()}
    curves = {
        field: {
            name: {str(n): at[x]["overall_accuracy"] for n, x in line.items()}
            for name, line in lines.items()
        }
        for field, lines in sweeps.items()
    }

    def draw() -> Plates:
        from qfl_dask.reports import figures

        for letter, (field, lines) in zip("abc", curves.items(), strict=False):
            picture = figures.curves(lines, _SWEEPS[field][0])
            yield f"Figure 2({letter})", Plate(picture, "Bars are one standard deviation.")

    by_position = baselines["position only"]
    parts: list[Part] = [
        f"{len(training.bands.used)} bands, {len(training.pixels):,} labelled pixels in "
        f"{len(classes)} classes, {counted(repeats, 'draw')}, and the {profile} profile. "
        f"Position alone, with no imagery, gets {by_position['overall_accuracy']['mean']:.2%}.",
        published.KEY if len(classes) == _N_CLASSES else f"{published.KEY} {published.NOT_ALIKE}",
        *([*_tables(data_set, methods), _WHY_PARALLEL_IS_LOW] if "tables" in only else ()),
        *(_sweep_table(_SWEEPS[field][0], lines) for field, lines in curves.items()),
    ]
    found = {"methods": methods, "position_only": by_position, "sweeps": curves}
    return Report(f"Rotation ensembles on {TITLES[data_set]}", found, parts, draw)

"""Which bands and features a pixel model relies on: what shuffling each costs in accuracy."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.estimators.views import SPECTRUM
from qfl_dask.kernels import Array
from qfl_dask.pixels.table import FeatureTable

# For a reader, the groups of features that the default kinds make.
_TITLES = {
    SPECTRUM: "the pixel's own spectrum",
    "fine": "the spectrum of its nearest neighbours",
    "middle": "the spectrum smoothed at a middle scale",
    "coarse": "the spectrum smoothed at a coarse scale",
    "contrast": "local contrast",
    "middle texture": "texture at a middle scale",
    "coarse texture": "texture at a coarse scale",
    "mixture": "the mixture of spectra nearby",
}

_MOST_BAND_GROUPS, _TESTS_A_FOLD, _FITTED_ROWS = 16, 300, 5000
_RIDGE = 1e-3


class Shuffle(NamedTuple):
    """Planes that are shuffled together, and how all the planes follow them."""

    kind: str  # "bands" or "features"
    name: str
    planes: Array
    effects: Array  # (len(planes), all planes): the change in each, for a unit change in one


def _band_effects(table: FeatureTable) -> Array:
    """(bands, planes): a linear fit of how the spatial planes follow the bands they are made of."""
    n_bands = table.pixels.spectra.shape[1]
    rows = np.vstack([table.scene, table.planes[:: 1 + len(table.planes) // _FITTED_ROWS]])
    rows = rows - rows.mean(axis=0, dtype=np.float64)
    spreads = np.where((spreads := rows[:, :n_bands].std(axis=0)) > 0, spreads, 1)
    bands = rows[:, :n_bands] / spreads
    gram = bands.T @ bands + _RIDGE * len(bands) * np.eye(n_bands)
    slopes = np.linalg.solve(gram, bands.T @ rows[:, n_bands:]) / spreads[:, None]
    return np.hstack([np.eye(n_bands), slopes])


def shuffles_for(table: FeatureTable, band_names: Sequence[str]) -> Iterator[Shuffle]:
    """One for each band, or run of them if there are many; and one for each group of features."""
    n_bands, effects, stack = len(band_names), _band_effects(table), table.stack
    for run in np.array_split(np.arange(n_bands), min(n_bands, _MOST_BAND_GROUPS)):
        name = " to ".join(dict.fromkeys([band_names[run[0]], band_names[run[-1]]]))
        yield Shuffle("bands", name, run, effects[run].astype(np.float32))
    groups: dict[str, list[int]] = {}
    for feature, plane in zip(*stack.mixing.nonzero(), strict=True):
        name = SPECTRUM if plane < n_bands else str(stack.group_names[feature])
        groups.setdefault(_TITLES.get(name, name), []).append(plane)
    for name, listed in groups.items():
        planes = np.unique(listed)
        yield Shuffle("features", name, planes, np.eye(table.planes.shape[1], dtype="f4")[planes])


def losses(
    probabilities_of: Callable[[Array], Array],
    planes: Array,
    targets: Array,
    donors: Array,
    shuffles: Sequence[Shuffle],
    seed: int,
) -> Array:
    """(shuffles, 2): the accuracy, and the true class's probability, that each shuffle takes away.

    `planes` and `targets` are of held-out pixels. Each takes its new values from one of `donors`.
    """
    random = np.random.default_rng(seed)
    rows = np.resize(random.permutation(len(planes)), _TESTS_A_FOLD)
    planes, targets = planes[rows], targets[rows]
    changes = donors[random.integers(len(donors), size=len(rows))] - planes
    shuffled = [planes + changes[:, x.planes] @ x.effects for x in shuffles]
    probabilities = probabilities_of(np.vstack([planes, *shuffled], dtype=planes.dtype))
    probabilities = probabilities.reshape(len(shuffles) + 1, len(rows), -1)
    is_right = probabilities.argmax(axis=2) == targets
    of_truth = probabilities[:, np.arange(len(rows)), targets]
    scores = np.column_stack([is_right.mean(axis=1), of_truth.mean(axis=1)])
    return np.asarray(scores[0] - scores[1:])


def importance_json(shuffles: Sequence[Shuffle], lost: Array) -> dict[str, Any]:
    """The mean losses of the bands and of the features, each from the most relied on."""
    found: dict[str, Any] = {"bands": {}, "features": {}}
    for index in np.argsort(-lost[:, 1], kind="stable"):
        accuracy, probability = lost[index].tolist()
        shuffle = shuffles[index]
        found[shuffle.kind][shuffle.name] = {"accuracy": accuracy, "probability": probability}
    return found

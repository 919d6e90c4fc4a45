"""A new scene beside the training scene: refusing one that is unlike it, or matching the two."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, few
from qfl_dask.estimators.novelty import Novelty
from qfl_dask.estimators.regions import RegionRows
from qfl_dask.features.cube import Cube
from qfl_dask.features.statistics import sampled_tiles
from qfl_dask.features.validity import is_data, valid_pixels
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.blocks import Stage
from qfl_dask.kernels import Array
from qfl_dask.pixels.novelty import SpectralScale

_LEVELS = (0.02, 0.1, 0.5, 0.9, 0.98)  # of the quantiles that a model keeps of each band
_PROBED_TILES, _PROBED_A_SIDE = 12, 24
_N_LANDMARKS, _ALMOST_ALL = 96, 0.97
_MARGIN, _SOME, _MOST_CHANGE = 0.3, 0.1, 1.4

# A scale or an offset is to blame if most bands lie half their spread from the training scene's,
# and undoing it leaves a third of that. Sun and season alone seldom change values twofold.
_MOST_BANDS, _FAR, _CURED, _LEAST_FACTOR = 0.55, 0.5, 3, 1.9


@dataclass(frozen=True, eq=False)
class TrainingScene:
    """What a model keeps of the spectra of its whole training scene, labelled or not."""

    scale: SpectralScale
    novelty: Novelty
    quantiles: Array  # (levels, bands) float64

    @classmethod
    def of(cls, scale: SpectralScale, spectra: Array) -> Self:
        """From a sample, (pixels, bands)."""
        rows, count = scale.of_spectra(spectra), len(spectra)
        each_alone = RegionRows.of(np.zeros(count, int), np.arange(count), np.ones(count), 0)
        groups = np.full(rows.shape[1], "spectrum")
        novelty = Novelty.fit(rows, each_alone, rows, groups, {"spectrum": 1}, _N_LANDMARKS)
        return cls(scale, novelty, np.quantile(spectra.astype(float), _LEVELS, axis=0))

    def _unlikeness(self, spectra: Array) -> Array:
        return self.novelty.measure([self.scale.of_spectra(spectra).T])

    def _common_change(self, theirs: Array) -> str | None:
        """Words for a factor or an offset that most bands share, if undoing it makes them alike."""
        ours, theirs = self.quantiles[1:-1], theirs[1:-1]
        spreads = ours[-1] - ours[0] + 1e-30

        def is_cured_by(undone: Array) -> bool:
            before, after = (np.abs(x - ours).mean(axis=0) / spreads for x in (theirs, undone))
            return bool(np.mean((before > _FAR) & (after < before / _CURED)) > _MOST_BANDS)

        with np.errstate(all="ignore"):
            factor = np.median(np.nan_to_num(theirs.sum(axis=0) / ours.sum(axis=0)))
            if not 1 / _LEAST_FACTOR < factor < _LEAST_FACTOR and is_cured_by(theirs / factor):
                return f"Its values are about {factor:.2g} times that scene's: check `scale`."
        offset = np.median(theirs[0] - ours[0])
        if is_cured_by(theirs - offset):
            size, way = float(f"{abs(offset):.2g}"), "above" if offset > 0 else "below"
            return f"Its values are about {size:g} {way} that scene's: check `offset`."
        return None

    def require_alike(self, cube_name: str, bands: Array, is_bytes: bool, spectra: Array) -> None:
        """Refuse a sample, (pixels, bands), that is on another scale or almost wholly unlike."""
        ours, theirs = (
            self.quantiles,
            np.quantile(spectra := spectra.astype(float), _LEVELS, axis=0),
        )
        # Bytes have one scale, so there a darker scene is only darker ground.
        cause = None if is_bytes else self._common_change(theirs)
        if not cause and np.mean(self._unlikeness(spectra) > 1) < _ALMOST_ALL:
            return
        gaps = np.abs(theirs[2] - ours[2]) / (ours[-1] - ours[0] + 1e-30)
        differ = np.flatnonzero(gaps >= min(0.5, gaps.max() / 2))
        listed = (f"{bands[i] + 1} ({theirs[2, i]:.4g}, against {ours[2, i]:.4g})" for i in differ)
        if not cause and len(differ) <= len(bands) / 2:
            cause = "Check those bands' units and order, and look for haze or snow."
        cause = cause or "It may be under cloud or snow, or of another sensor, unit or region."
        raise InputError(
            f"{cube_name} is unlike the scene that the model was trained on. The medians differ in "
            f"band(s) {few(listed, 4)}. {cause} If it is the same ground on another date, give "
            "`match_radiometry=True`. To map it as it is, give `max_novelty=inf`."
        )

    def matching(self, spectra: Array) -> tuple[Array, Array]:
        """A scale and an offset for each band that give a sample this scene's median and spread.

        Cloud must not count, so only the pixels within this scene's range of values do. If hardly
        any are, a first guess from the darker half brings them there.
        """
        ours, spectra = self.quantiles, spectra.astype(float)
        scales, offsets = np.ones(ours.shape[1]), np.zeros(ours.shape[1])

        def refitted(rows: Array, most_change: float) -> tuple[Array, Array]:
            theirs = np.quantile(rows, _LEVELS, axis=0)
            spreads = ours[2] - ours[1], theirs[2] - theirs[1]  # haze adds less to the dark side
            ratios = np.divide(*spreads, out=scales.copy(), where=np.min(spreads, axis=0) > 0)
            ratios = ratios.clip(scales / most_change, scales * most_change)
            return ratios, ours[2] - ratios * theirs[2]

        def excess(rows: Array) -> Array:
            """How far each row's worst band lies outside the range, in units of the range."""
            outside = np.maximum(ours[0] - rows, rows - ours[-1])
            return np.asarray((outside / (ours[-1] - ours[0] + 1e-30)).max(axis=1))

        is_rescaled = self._common_change(np.quantile(spectra, _LEVELS, axis=0))
        if is_rescaled or np.quantile(excess(spectra), _SOME) > _MARGIN:
            scales, offsets = refitted(spectra, np.inf)
        excesses = excess(spectra * scales + offsets)
        is_clear = excesses <= max(np.quantile(excesses, _SOME), _MARGIN)
        return refitted(spectra[is_clear], _MOST_CHANGE)

    def to_data(self) -> ModelData:
        return ModelData({}, {"scene_quantiles": self.quantiles}) | self.novelty.to_data("scene")

    @classmethod
    def from_data(cls, data: ModelData, scale: SpectralScale, n_bands: int) -> Self:
        quantiles = data.array("scene_quantiles", np.float64, len(_LEVELS), n_bands)
        return cls(scale, Novelty.from_data(data, "scene", len(scale.units)), quantiles)


def _thinned(block: Array) -> Array:
    down, across = (max(side // _PROBED_A_SIDE, 1) for side in block.shape[1:])
    return block[:, ::down, ::across].reshape(len(block), -1)


def _check(
    require: Callable[[Array], None] | None,
    source: str,
    nodata: float | None,
    bands: Array,
    *tiles: Array,
) -> dict[str, Array]:
    values = np.hstack(tiles)
    if not (valid := valid_pixels(values, nodata)).any():
        if (alive := is_data(values, nodata).any(axis=1)).any() and not alive.all():
            band = bands[alive.argmin()] + 1
            raise InputError(f"Band {band} of {source} is nodata, but the model needs it.")
    elif require:
        require(values[:, valid].T)
    return {}


def check_stage(cube: Cube, require: Callable[[Array], None] | None, model: str) -> Stage:
    """A stage that samples a few tiles, and fails if a band is dead or `require` refuses them.

    `require` is given (pixels, bands), and `model` must change when it does.
    """
    tiles = sampled_tiles([cube], _PROBED_TILES)
    reads = [Task(None, _thinned, cube.read(tile)) for _, tile in tiles]
    task = Task(None, _check, require, cube.source, cube.nodata, cube.bands, *reads)
    name = f"check-values-{tokenize(cube.token, model, require is None)}"
    return Stage(name, (1,), lambda _: task, [cube.data], title="Checking")

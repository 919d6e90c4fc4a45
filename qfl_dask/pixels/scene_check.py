"""Refusing a scene that is unlike the training scene."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, few
from qfl_dask.estimators.novelty import Novelty
from qfl_dask.estimators.regions import RegionRows
from qfl_dask.estimators.views import SPECTRUM
from qfl_dask.features.cube import Cube
from qfl_dask.features.statistics import sampled_tiles
from qfl_dask.features.validity import is_data, valid_pixels
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.blocks import Blocks, Stage
from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import quantiles, usual_rows
from qfl_dask.kernels.strata import at_most
from qfl_dask.pixels.novelty import SpectralScale
from qfl_dask.pixels.radiometry import Radiometry

_LEVELS = (0.02, 0.1, 0.5, 0.9, 0.98)  # of the quantiles that a model keeps of each band
_PROBED_TILES, _PROBED_A_SIDE = 12, 24
_N_SPECTRA, _N_LANDMARKS, _ALMOST_ALL = 3000, 96, 0.97

# A scale or an offset is to blame if undoing it cures most bands. Gaps are in spreads of a band.
_MOST_BANDS, _LEAST_GAP_BEFORE, _MOST_GAP_AFTER, _LEAST_SHRINKING = 0.55, 0.5, 1, 3
_LEAST_FACTOR = 1.9  # sun and season alone seldom change values twofold


@dataclass(frozen=True, eq=False)
class TrainingScene:
    """What a model keeps of the spectra of its whole training scene, labelled or not."""

    scale: SpectralScale
    novelty: Novelty
    quantiles: Array  # (levels, bands) float64
    radiometry: Radiometry

    @classmethod
    def of(cls, scale: SpectralScale, spectra: Array) -> Self:
        """From a sample, (pixels, bands)."""
        rows = scale.of_spectra(at_most(_N_SPECTRA, spectra))
        count = len(rows)
        each_alone = RegionRows.of(np.zeros(count, int), np.arange(count), np.ones(count), 0)
        groups = np.full(rows.shape[1], SPECTRUM)
        novelty = Novelty.fit(rows, each_alone, rows, groups, {SPECTRUM: 1}, _N_LANDMARKS)
        usual = quantiles(spectra, _LEVELS)
        return cls(scale, novelty, usual, Radiometry.of(spectra, usual[[0, -1]]))

    def _unlikeness(self, spectra: Array) -> Array:
        return self.novelty.measure([self.scale.of_spectra(spectra).T])

    def _common_change(self, theirs: Array) -> str | None:
        """Words for a factor or an offset that most bands share, if undoing it makes them alike."""
        ours, theirs = self.quantiles[1:-1], theirs[1:-1]
        spreads = ours[-1] - ours[0] + 1e-30

        def is_cured_by(undone: Array) -> bool:
            before, after = (np.abs(x - ours).mean(axis=0) / spreads for x in (theirs, undone))
            is_cured = (before > _LEAST_GAP_BEFORE) & (
                after < np.minimum(before / _LEAST_SHRINKING, _MOST_GAP_AFTER)
            )
            is_flat = undone[-1] - undone[0] < spreads / 10  # as cloud and fill are
            return bool(np.mean(is_cured & ~is_flat) > _MOST_BANDS)

        with np.errstate(all="ignore"):
            factor = np.median(np.nan_to_num(theirs.sum(axis=0) / ours.sum(axis=0)))
            if abs(np.log(factor)) > np.log(_LEAST_FACTOR) and is_cured_by(theirs / factor):
                return f"Its values are about {factor:.2g} times that scene's: check `scale`."
        offset = np.median(theirs[0] - ours[0])
        if is_cured_by(theirs - offset):
            size, way = float(f"{abs(offset):.2g}"), "above" if offset > 0 else "below"
            return f"Its values are about {size:g} {way} that scene's: check `offset`."
        return None

    def require_alike(
        self, cube_name: str, bands: Array | None, is_bytes: bool, how_read: str, spectra: Array
    ) -> None:
        """Refuse a sample, (pixels, bands), that is on another scale or almost wholly unlike.

        `how_read` is a sentence for the message, on how the training scene was read. `bands` is
        None for a time series, whose features would mean nothing in a message.
        """
        spectra = spectra[usual_rows(spectra)[0]]
        ours, theirs = self.quantiles, quantiles(spectra, _LEVELS)
        # Bytes have one scale, so there a darker scene is only darker ground.
        cause = None if is_bytes else self._common_change(theirs)
        if not cause and np.mean(self._unlikeness(spectra) > 1) < _ALMOST_ALL:
            return
        if bands is None:
            raise InputError(
                f"{cube_name} is unlike the series that the model was trained on. Check its "
                f"`scale`, `offset` and `mask`.{how_read} To map it as it is, give "
                "`max_novelty=inf`."
            )
        gaps = np.abs(theirs[2] - ours[2]) / (ours[-1] - ours[0] + 1e-30)
        differ = np.flatnonzero(gaps >= min(0.5, gaps.max() / 2))
        listed = (f"{bands[i] + 1} ({theirs[2, i]:.4g}, against {ours[2, i]:.4g})" for i in differ)
        if not cause and len(differ) <= len(bands) / 2:
            cause = "Check those bands' units and order, and look for haze or snow."
        cause = cause or "It may be cloud, snow or fill (`nodata`), or of another sensor or region."
        raise InputError(
            f"{cube_name} is unlike the scene that the model was trained on. The medians differ in "
            f"band(s) {few(listed, 4)}. {cause}{how_read} If it is the same ground on another "
            "date, give `match_radiometry=True`. To map it as it is, give `max_novelty=inf`."
        )

    def matching(self, spectra: Array) -> tuple[Array, Array]:
        """A scale and an offset for each band that bring a sample to this scene's radiometry."""
        is_rescaled = self._common_change(quantiles(spectra, _LEVELS)) is not None
        return self.radiometry.matching(spectra, is_rescaled)

    def to_data(self) -> ModelData:
        arrays = {"scene_quantiles": self.quantiles, "scene_levels": self.radiometry.levels}
        return ModelData({}, arrays) | self.novelty.to_data("scene")

    @classmethod
    def from_data(cls, data: ModelData, scale: SpectralScale, n_bands: int) -> Self:
        usual = data.array("scene_quantiles", np.float64, len(_LEVELS), n_bands)
        radiometry = Radiometry(usual[[0, -1]], data.array("scene_levels", np.float64, 2, n_bands))
        return cls(scale, Novelty.from_data(data, "scene", len(scale.units)), usual, radiometry)


def _thinned(block: Array) -> Array:
    down, across = (max(side // _PROBED_A_SIDE, 1) for side in block.shape[1:])
    return block[:, ::down, ::across].reshape(len(block), -1)


def _check(
    require: Callable[[Array], None] | None,
    band_sources: list[str],
    nodata: float | None,
    *tiles: Array,
) -> dict[str, Array]:
    values = np.hstack(tiles)
    if not (valid := valid_pixels(values, nodata)).any():
        if (alive := is_data(values, nodata).any(axis=1)).any() and not alive.all():
            dead = band_sources[alive.argmin()]
            raise InputError(f"The model needs {dead}, which is all nodata.")
    elif require:
        require(values[:, valid].T)
    return {}


def check_stage(cube: Cube, require: Callable[[Array], None] | None, model: str) -> Stage:
    """A stage that samples a few tiles, and fails if a band is dead or `require` refuses them.

    `require` is given (pixels, bands), and `model` must change when it does.
    """
    tiles = [tile for _, tile in sampled_tiles([cube], _PROBED_TILES)]
    # Each is thinned by a task of its own, so that no task holds all of their chunks.
    samples = Blocks(
        f"thinned-{cube.token}",
        (len(tiles),),
        lambda number: Task(None, _thinned, cube.read(tiles[number])),
        [cube.data],
    )
    sources = [cube.band_sources[band] for band in cube.bands]
    task = Task(None, _check, require, sources, cube.nodata, *map(samples.ref, range(len(tiles))))
    name = f"check-values-{tokenize(cube.token, model, require is None)}"
    return Stage(name, (1,), lambda _: task, [samples], title="Checking")

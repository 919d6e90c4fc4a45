"""What the pixel classifier and regressor share: features, novelty, mapping by tiles, storage."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from qfl_dask.composite import Composite
from qfl_dask.errors import InputError, require_max_novelty
from qfl_dask.features.cube import Cube, coords_of
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.stack import FeatureStack
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.labels.opening import Rasters, as_examples, examples_identity
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.outputs.models import write_once
from qfl_dask.io.outputs.receipts import facts_of
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.io.rasters.reshaping import chunked_like, only_band
from qfl_dask.io.rasters.series import CLEAR_DATES
from qfl_dask.io.rasters.values import as_floats
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, PathLike
from qfl_dask.pixels import exports, storage
from qfl_dask.pixels.bands import Bands
from qfl_dask.pixels.label_sample import NOT_DRAWN
from qfl_dask.pixels.labelled import Examples, TrainingSet
from qfl_dask.pixels.mapping import TileMapper, map_cube, voter_for
from qfl_dask.pixels.model_view import ModelView, pixel_size_at_labels
from qfl_dask.pixels.novelty import PixelNovelty
from qfl_dask.pixels.scene_check import TrainingScene, check_stage
from qfl_dask.pixels.table import FeatureTable, is_ours
from qfl_dask.pixels.targets import Target
from qfl_dask.pixels.training_mask import masked_alike, warn_if_unmasked

_WHOLE_SCENE = 16_384  # pixels around a crop


class Scores(NamedTuple):
    """What a model makes of a raster, lazily."""

    planes: da.Array  # float32 (plane, y, x), NaN at nodata: the estimator's scores, then novelty
    layers: dict[str, xr.Variable]  # for a time series, the number of clear dates


class PixelModel(Composite):
    """Kinds of feature and an estimator on top of them, which map rasters block by block.

    Its `target_` says what it predicts: classes or amounts.
    """

    target_: Target
    _target_type: ClassVar[type[Target]]

    def __init__(self, kinds: list[FeatureKind] | None = None, ensemble: Any = None) -> None:
        self.kinds = kinds
        self.ensemble = ensemble

    @abstractmethod
    def _require_estimator(self, ensemble: Any, kinds: Sequence[FeatureKind]) -> None:
        """Refuse an estimator of the wrong sort, or one with a parameter out of range."""

    def checked_parts(self) -> tuple[list[FeatureKind], Any]:
        """The unfitted kinds and estimator, with the defaults filled in. A bad one is refused."""
        kinds, ensemble = self._part("kinds"), self._part("ensemble")
        is_listed = isinstance(kinds, list | tuple) and kinds
        if not is_listed or not all(isinstance(kind, FeatureKind) for kind in kinds):
            raise InputError(f"`kinds` must be a list of FeatureKind objects, not {kinds!r}.")
        self._require_estimator(ensemble, kinds)
        return list(kinds), ensemble

    @property
    def seed(self) -> int:
        """The seed of the draws of pixels: the estimator's `random_state`, or else 0."""
        seed = getattr(self._part("ensemble"), "random_state", None)
        return int(seed) if isinstance(seed, int | np.integer) else 0

    @property
    def setting_id(self) -> str:
        """Changes with any parameter of the parts."""
        kinds, ensemble = self.checked_parts()
        checksums = [kind.to_data("kind").checksum() for kind in kinds]
        return tokenize(checksums, type(ensemble).__name__, ensemble.get_params())

    @property
    def kinds_(self) -> list[FeatureKind]:
        return self.stack_.kinds

    def examples(self, cube: Rasters, labels: Any, **options: Any) -> Examples:
        """Each raster with its labels, as this model reads them. See `as_examples`."""
        return as_examples(cube, labels, **options)

    def fit_table(self, training: TrainingSet, table: FeatureTable) -> Self:
        """The last step of `fit`, for features that are computed already."""
        self.ensemble_ = table.fit(self._part("ensemble"))
        self.target_ = self._target_of(training, table)
        self.bands_ = replace(training.bands, pixel_size=pixel_size_at_labels(training))
        self.stack_ = table.stack
        not_drawn = Counter({NOT_DRAWN: len(training.pixels) - len(table.pixels)})
        self.left_out_ = dict(Counter(training.left_out) + not_drawn)
        novelty, self.unlike_share_ = PixelNovelty.fit(table, training.scene, self.seed)
        self.novelty_: PixelNovelty | None = novelty
        self.scene_: TrainingScene | None = TrainingScene.of(
            novelty.scale, training.scene.sample.spectra
        )
        self.smooth_bands_ = training.smooth_bands
        if is_ours(self.ensemble_):
            self.fingerprint = self.to_data().checksum()
        else:  # which need not be storable
            self.fingerprint = tokenize(self._own_data().checksum(), self.ensemble_)
        return self

    @abstractmethod
    def _target_of(self, training: TrainingSet, table: FeatureTable) -> Target:
        """What a model that is fitted to this table predicts."""

    def _fit_once(
        self,
        train: Callable[[], Self],
        examples: Examples,
        option: object,
        output: Output,
        trusted: Sequence[str],
    ) -> bool:
        """Train and save, or load the model that the same job saved. Returns whether it trained."""
        facts = facts_of(input=examples_identity(examples), setting=(self.setting_id, option))
        if write_once(output, "pixel model", facts, lambda: train().to_data()):
            return True
        saved = self.read(output.path, trusted).set_params(**self.get_params(deep=False))
        self.__dict__ = dict(vars(saved))
        return False

    def masked_alike(self, source: Any) -> Any:
        """Files with their clouds hidden as in training, if they have that mask band or layer."""
        check_is_fitted(self)
        return masked_alike(self.bands_.mask_record, source)

    def transform(self, cube: Raster) -> xr.DataArray:
        """The lazy float32 features (feature, y, x), with their names, and NaN at nodata."""
        raster = open_stored(self.masked_alike(cube))
        view = ModelView.of(self.bands_, raster, self.stack_.reach)
        features = self.stack_.transform(view.raster, view.cube)
        coords = coords_of(raster) | {"feature": features["feature"].variable}
        return xr.DataArray(view.on_raster(features.data), coords, features.dims, features.name)

    def feature_table(self, cube: Rasters, labels: "Raster | None" = None) -> pd.DataFrame:
        """A row for each labelled pixel that has data: its position, its label and its features."""
        examples = self.examples(cube, labels, keeps_grids=True)
        return exports.labelled_features(self.transform, examples)

    @guards_inputs("path")
    def transform_to(
        self,
        cube: Rasters,
        path: PathLike,
        labels: "Raster | None" = None,
        *,
        overwrite: bool = False,
        scratch: "PathLike | None" = None,
    ) -> bool:
        """Write the features, as `qfl pixels features` does. Returns whether it had to.

        A `.zarr` store gets those of one whole raster, resumably. A `.csv` gets `feature_table`.
        """
        cube, output = self.masked_alike(cube), Output.at(path, overwrite, scratch=scratch)
        own = self.transform, self.examples, self.fingerprint
        return exports.write_features(*own, cube, labels, output)

    def _scores(self, raster: xr.DataArray, max_novelty: float, match_radiometry: bool) -> Scores:
        check_is_fitted(self)
        require_max_novelty(max_novelty)
        if max_novelty not in (1, np.inf):
            self.require_novelty()
        warn_if_unmasked(self.bands_.mask_record, raster)
        view = ModelView.of(self.bands_, raster, self.stack_.reach)
        tiled = view.cube
        if match_radiometry:
            tiled = self._matched(raster, tiled)
        check = check_stage(tiled, self._scene_test(tiled, max_novelty), self.fingerprint)
        voter = voter_for(self.ensemble_, self.stack_, self.target_)
        mapper = TileMapper(voter, self.stack_, self.novelty_, self.target_.n_scores)
        planes = view.on_raster(map_cube(tiled, check, mapper, self.fingerprint))
        if self.bands_.series is None or view.clear_dates is None:
            return Scores(planes, {})
        counts, components = chunked_like(view.clear_dates, planes), self.bands_.series.components
        support = components.support(counts)
        layer = xr.Variable(("y", "x"), only_band(counts).astype(np.uint16))
        return Scores(self.target_.doubted(planes, support), {CLEAR_DATES: layer})

    def _scene_test(self, cube: Cube, max_novelty: float) -> Callable[[Array], None] | None:
        """What refuses a sample of the cube's spectra, if they are not what the model knows."""
        values, dtype = self.bands_.values, cube.stored_dtype
        if max_novelty == np.inf:
            return None
        if self.scene_ is None:
            return partial(values.require_alike, cube.source, dtype)
        return partial(
            self.scene_.require_alike,
            cube.source,
            None if self.bands_.series else cube.bands,
            values.is_sure_of(dtype),
            self.bands_.given.how_read,
        )

    def _matched(self, raster: xr.DataArray, cube: Cube) -> Cube:
        """The cube on the training scene's scale, by a sample of all the ground around `raster`."""
        self.require_novelty()
        assert self.scene_ is not None
        around = ModelView.of(self.bands_, raster, _WHOLE_SCENE).cube
        scales, offsets = np.ones(len(cube.data)), np.zeros(len(cube.data))
        scales[cube.bands], offsets[cube.bands] = self.scene_.matching(around.sample.spectra)
        stored = xr.DataArray(cube.data, attrs={"nodata": cube.nodata})
        data = as_floats(stored, scales, offsets).data
        return replace(cube, data=data, nodata=None, stored_dtype=data.dtype.name)

    def require_novelty(self) -> None:
        """Refuse a model that was saved without a measure of novelty."""
        if self.novelty_ is None:
            raise InputError(
                "This model is from qfl 0.1, and keeps nothing of its training scene. Train it "
                "again for `novelty`, `max_novelty` or `match_radiometry`."
            )

    def summary(self) -> dict[str, Any]:
        """What `qfl info` says of the saved model. Empty before `fit`."""
        if not hasattr(self, "ensemble_"):
            return {}
        fitted = self.ensemble_
        about = {
            **self.bands_.summary(),
            **self.target_.summary(),
            "kinds": [type(kind).__name__ for kind in self.kinds_],
        }
        if is_ours(fitted):
            return about | storage.estimator_data(fitted).fields
        return about | {"ensemble": repr(fitted)}

    def _own_data(self) -> ModelData:
        data = ModelData({"bands": self.bands_.to_json()} | self.target_.to_json(), {})
        for number, kind in enumerate(self.kinds_):
            data |= kind.to_data(f"kind{number}")
        if self.novelty_ and self.scene_:
            data |= self.novelty_.to_data() | self.scene_.to_data()
        return data

    def to_data(self) -> ModelData:
        """All that `save` stores."""
        check_is_fitted(self)
        return self._own_data() | storage.estimator_data(self.ensemble_)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        """Store the model as data. An estimator other than ours needs the `skops` extra."""
        write_once(Output.at(path, overwrite), "pixel model", None, self.to_data)
        return self

    @classmethod
    def read(cls, store: Location, trusted: Sequence[str] = ()) -> Self:
        """The model in a store. `trusted` names any further types that its estimator may hold."""
        data, model = read_model(store, "pixel model"), cls()
        with reading(store):
            model.target_ = cls._target_type.from_data(data)
            model.bands_ = Bands.from_json(data.fields["bands"])
            model.stack_ = FeatureStack(storage.read_kinds(data), model.bands_.names)
            model.ensemble_ = storage.read_estimator(data, model.target_, model.stack_, trusted)
            model.novelty_ = model.scene_ = None
            if "novelty" in data.fields:
                n_bands = len(model.bands_.used)
                model.novelty_ = PixelNovelty.from_data(data, model.stack_, n_bands)
                model.scene_ = TrainingScene.from_data(data, model.novelty_.scale, n_bands)
        model.fingerprint = data.checksum()
        model.kinds, model.ensemble = clone(model.kinds_), clone(model.ensemble_)
        return model

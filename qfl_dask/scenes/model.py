"""A scene model: a codebook and the classifier on top of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import MAX_SEED, InputError, require_integer, require_positive
from qfl_dask.estimators.linear_svm import LinearHead, train_head
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.learning import learn_codebook
from qfl_dask.features.quaternion.settings import AnySettings
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.stores import reading
from qfl_dask.jobs.graphs import array_of, block_refs, constant
from qfl_dask.kernels import Array
from qfl_dask.locations import Location
from qfl_dask.scenes.descriptors import Scenes, codebook_from, describe
from qfl_dask.scenes.labels import Labelled


@dataclass(frozen=True)
class Recipe:
    """How to train: on a given codebook, or on one learned with these settings."""

    features: Codebook | AnySettings
    cost: float | None = None
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        require_integer("random_state", self.seed, 0, MAX_SEED)
        if self.cost is not None:
            require_positive("C", self.cost)

    @property
    def identity(self) -> object:
        start = self.features
        return start.fingerprint if isinstance(start, Codebook) else start, self.cost, self.seed

    def fixed_codebook(self, scenes: Scenes) -> Codebook | None:
        """The codebook to use, unless it is to be learned from the images."""
        if isinstance(self.features, Codebook):
            return self.features.on(self.device)
        if isinstance(scenes, ImageCollection):
            return None
        if scenes.codebook is None:
            raise InputError(
                "Descriptors need the fitted features that made them: pass it as "
                "`features`, or pass the path of the feature store."
            )
        return scenes.codebook

    def codebook(self, scenes: Scenes) -> Codebook:
        if fixed := self.fixed_codebook(scenes):
            return fixed
        assert isinstance(scenes, ImageCollection)
        assert not isinstance(self.features, Codebook)
        return learn_codebook(scenes, self.features, self.device)


@dataclass(frozen=True)
class SceneModel:
    codebook: Codebook
    head: LinearHead

    @classmethod
    def train(cls, scenes: Scenes, labelled: Labelled, recipe: Recipe) -> "SceneModel":
        """Unlabelled images help to learn the codebook, and are not encoded."""
        codebook = recipe.codebook(scenes)
        descriptors = describe(scenes.take(labelled.rows), codebook).data
        head = train_head(
            descriptors, codebook, labelled.targets, labelled.classes, recipe.cost, recipe.seed
        )
        return cls(codebook, head)

    @classmethod
    def read(cls, path: Location) -> "SceneModel":
        data = read_model(path, "scene model")
        with reading(path):
            codebook = codebook_from(data)
            return cls(codebook, LinearHead.from_data(data, codebook))

    def on(self, device: str) -> "SceneModel":
        return SceneModel(self.codebook.on(device), self.head)

    def to_data(self) -> ModelData:
        return self.codebook.to_data() | self.head.to_data()

    def summary(self) -> dict[str, Any]:
        return self.head.to_data().fields | self.codebook.summary()

    def head_node(self) -> tuple[Task, da.Array]:
        return constant(f"head-{self.head.to_data().checksum()}", self.head)

    def per_class(self, scenes: Scenes, method: Callable[..., Array]) -> xr.DataArray:
        """Lazy (image, class) from `LinearHead.scores` or `LinearHead.probabilities`."""
        descriptors = describe(scenes, self.codebook)
        head, needed = self.head_node()
        chunks = (descriptors.data.chunks[0], (len(self.head.classes),))
        tasks = [Task(None, method, head, block) for block in block_refs(descriptors.data)]
        name = f"{method.__name__}-{tokenize(descriptors.data.name, needed.name)}"
        data = array_of(name, tasks, chunks, float, [descriptors.data, needed])
        coords = {name: x for name, x in descriptors.coords.items() if x.dims == ("image",)}
        coords["class"] = xr.DataArray(self.head.classes, dims="class")
        return xr.DataArray(data, coords, ("image", "class"), method.__name__)

    def classify(self, scenes: Scenes) -> xr.Dataset:
        """Lazy `prediction` and `confidence` for each image."""
        shares = self.per_class(scenes, LinearHead.probabilities)
        best = shares.data.argmax(axis=1)
        names = best.map_blocks(self.head.classes.take, meta=self.head.classes[:0])
        confidence = shares.max("class", skipna=False)
        return xr.Dataset({"prediction": ("image", names), "confidence": confidence})

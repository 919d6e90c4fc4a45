"""Other people's estimators inside a saved model: through skops, and never through pickle."""

import hashlib
import io
import json
import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qfl_dask.errors import InputError, ReadError, few
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array

# skops trusts scikit-learn's estimators, but not these things that they are made of. C code follows
# the trees' indices without checking them, so `_check_trees` does that when they are loaded.
_STOCK_TYPES = re.compile(
    r"sklearn\.(tree\._tree\.Tree|ensemble\._hist_gradient_boosting\.predictor\.TreePredictor"
    r"|neighbors\._(kd_tree\.KD|ball_tree\.Ball)Tree"
    r"|metrics\._dist_metrics\.(Euclidean|Manhattan|Chebyshev)Distance64"
    r"|neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer"
    r"|calibration\._(CalibratedClassifier|SigmoidCalibration|TemperatureScaling)"
    r"|feature_selection\.\w+\.(f_classif|chi2|mutual_info_classif)"
    r"|model_selection\._split\.\w*(KFold|ShuffleSplit)|metrics\._scorer\._PassthroughScorer"
    r"|utils\._bunch\.Bunch)"
    r"|qfl_dask\.estimators\.(linear_svm\.LinearSVM|linear_head\.LinearHead"
    r"|rotation_ensemble\.RotationEnsemble|kernel_ensemble\.KernelRotationEnsemble"
    r"|kernel_regressor\.KernelRotationRegressor)"
)
_TREE_OWNERS = re.compile(r"sklearn\.(tree\._classes|ensemble\.(_forest|_gb|.*gradient_boosting))$")


def _skops(purpose: str) -> Any:
    try:
        import skops.io
    except ImportError:
        raise InputError(
            f'{purpose} needs skops, since qfl uses no pickle: pip install ".[skops]"'
        ) from None
    return skops.io


def _are_within(indices: Array, first: Any, stop: float) -> bool:
    return bool(np.all((indices >= first) & (indices < stop)))


def _is_sound(tree: Any, n_features: float) -> bool:
    """Whether each index in a tree is in range, and each path ends. True of any other object."""
    match type(tree).__module__, type(tree).__name__:
        case "sklearn.tree._tree", "Tree":
            left, right, features = tree.children_left, tree.children_right, tree.feature
            is_split = left != -1
        case "sklearn.ensemble._hist_gradient_boosting.predictor", "TreePredictor":
            nodes = np.asarray(tree.nodes)  # a mask would hide indices
            left, right, features = (nodes[x] for x in ("left", "right", "feature_idx"))
            is_split = nodes["is_leaf"] == 0
            bitsets = nodes["bitset_idx"][nodes["is_categorical"] != 0]
            if not _are_within(bitsets, 0, len(tree.raw_left_cat_bitsets)):
                return False
        case ("sklearn.neighbors._kd_tree", "KDTree") | ("sklearn.neighbors._ball_tree", _):
            points, order, nodes, bounds = tree.get_arrays()
            return (
                bounds.shape == (1 + (type(tree).__name__ == "KDTree"), len(nodes), points.shape[1])
                and _are_within(order, 0, len(points))
                and _are_within(np.append(nodes["idx_start"], nodes["idx_end"]), 0, len(order) + 1)
                and _are_within(2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2, 0, len(nodes))
            )
        case _:
            return True
    splits = np.flatnonzero(is_split)
    return (
        len(left) > 0
        and _are_within(np.stack([left[splits], right[splits]]), splits + 1, len(left))
        and _are_within(features[splits], 0, n_features)
    )


def _check_trees(value: Any, n_features: float, seen: set[tuple[int, float]]) -> None:
    """Raise a ValueError if any tree inside `value` points outside itself or its features."""
    if (id(value), n_features) in seen:
        return
    seen.add((id(value), n_features))
    if _TREE_OWNERS.match(type(value).__module__):
        n_features = min(n_features, getattr(value, "n_features_in_", 0))
    if not _is_sound(value, n_features):
        raise ValueError("a tree has an index that is out of range")
    members: Any = getattr(value, "__dict__", {}).values()
    if isinstance(value, np.ndarray):
        members = value.flat if value.dtype == object else ()
    elif isinstance(value, Mapping | list | tuple):
        members = value.values() if isinstance(value, Mapping) else value
    for member in members:
        _check_trees(member, n_features, seen)


def _zero_padded(npy_file: bytes) -> bytes:
    """A `.npy` file with zeros between the fields of its records, where memory was left unset."""
    array = np.load(io.BytesIO(npy_file))
    if not array.dtype.names:
        return npy_file
    records = np.zeros(array.shape, array.dtype)
    for field in array.dtype.names:
        records[field] = array[field]
    np.save(buffer := io.BytesIO(), records)
    return buffer.getvalue()


def _reproducible(archive: bytes) -> bytes:
    """A skops archive without its times and memory addresses, which would change a fingerprint."""
    files: dict[str, bytes] = {}
    numbers: dict[int, int] = {}
    source = zipfile.ZipFile(io.BytesIO(archive))

    def renamed(node: dict[str, Any]) -> dict[str, Any]:
        if "__loader__" not in node:
            return node
        if (address := node.pop("__id__", None)) and node["__loader__"] != "JsonNode":
            node["__id__"] = numbers.setdefault(address, len(numbers) + 1)
        if "file" in node:
            content = source.read(node["file"])
            content = _zero_padded(content) if node["file"].endswith(".npy") else content
            node["file"] = hashlib.sha256(content).hexdigest()
            files[node["file"]] = content
        return node

    schema = json.loads(source.read("schema.json"), object_hook=renamed)
    files["schema.json"] = json.dumps(schema).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as target:
        for name, content in files.items():
            target.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def foreign_data(name: str, part: Any) -> ModelData:
    """A fitted estimator as one array of bytes, called `name`. It is checked to load back."""
    what = type(part).__name__
    skops = _skops(f"Saving a {what}")
    try:
        archive = _reproducible(skops.dumps(part))
        types = skops.get_untrusted_types(data=archive)
        ours = [x for x in types if x.startswith("qfl_dask.") and not _STOCK_TYPES.fullmatch(x)]
        if ours:
            names = few(name.rpartition(".")[2] for name in ours)
            raise ValueError(f"qfl's {names} cannot be saved in this place")
        skops.loads(archive, trusted=types)
    except Exception as error:  # it ran the part's own code
        raise InputError(
            f"This {what} cannot be saved: {str(error).rstrip('.')}. A saved part holds only "
            "data, and functions and classes that can be imported: no lambda, for instance."
        ) from error
    return ModelData({}, {name: np.frombuffer(archive, np.uint8)})


def foreign_part(data: ModelData, name: str, trusted: Sequence[str]) -> Any:
    """The estimator that `foreign_data` stored. `trusted` names types that are not scikit-learn's.

    Call it inside `reading`, which reports damage. A refusal passes through that as a ReadError.
    """
    archive = data.array(name, np.uint8, len(data.arrays[name])).tobytes()
    try:
        skops = _skops("Loading this model")
        types = skops.get_untrusted_types(data=archive)
        if unknown := [x for x in types if x not in trusted and not _STOCK_TYPES.fullmatch(x)]:
            raise InputError(
                "This model holds types that could run any code. If you trust its source, load it "
                f"with `trusted={json.dumps(unknown)}`."
            )
        part = skops.loads(archive, trusted=types)
    except InputError as error:
        raise ReadError(str(error)) from None
    except (ImportError, AttributeError) as error:
        raise ReadError(f"This model needs code that is not here: {error}.") from None
    except zipfile.BadZipFile:
        raise ValueError(f"'{name}' is not an estimator") from None
    _check_trees(part, math.inf, set())
    return part

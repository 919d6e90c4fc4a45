"""Letting plain `pickle` take a function that is defined inside another."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle


def _unpickled(content: bytes, shared: list[object]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return shared[index]

    return Unpickler(io.BytesIO(content)).load()


@dataclass(frozen=True)
class Pickled:
    """Stands in for a function while it is pickled, and unpickles as that function.

    Objects of the `shared_types` that it refers to are left to the outer pickle, which stores each
    only once however many functions refer to it.
    """

    function: Callable[..., Any]
    shared_types: tuple[type, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        shared: list[object] = []
        types = self.shared_types

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, value: object) -> int | None:
                if not isinstance(value, types):
                    return None
                shared.append(value)
                return len(shared) - 1

        buffer = io.BytesIO()
        Pickler(buffer).dump(self.function)
        return _unpickled, (buffer.getvalue(), shared)

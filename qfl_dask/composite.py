"""What the scene and pixel classifiers share: they are made of parts, which default to a preset."""

from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import BaseEstimator

from qfl_dask.display import Summarised
from qfl_dask.errors import InputError


class Composite(Summarised, BaseEstimator, ABC):  # type: ignore[misc]
    """An estimator whose parts are parameters. A part that is None is the default preset's.

    Such a part's own parameters can still be read and set, as `PART__NAME`.
    """

    @abstractmethod
    def _default_parts(self) -> dict[str, Any]:
        """By the name of its parameter, a new default for each part."""

    def _part(self, name: str) -> Any:
        return self._default_parts()[name] if (given := getattr(self, name)) is None else given

    def _members(self, name: str) -> dict[str, Any]:
        """A part by its prefix. Those of a list are named as `make_pipeline` names its steps."""
        if not isinstance(part := self._part(name), list | tuple):
            return {f"{name}__": part}
        titles = [type(member).__name__.lower() for member in part]
        numbered = (
            f"{title}-{titles[:i].count(title) + 1}" if titles.count(title) > 1 else title
            for i, title in enumerate(titles)
        )
        return {f"{name}__{title}__": x for title, x in zip(numbered, part, strict=True)}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep=False)
        for name in self._default_parts() if deep else ():
            for prefix, member in self._members(name).items():
                nested = member.get_params() if hasattr(member, "get_params") else {}
                params |= {prefix + key: value for key, value in nested.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        super().set_params(**{key: params.pop(key) for key in list(params) if "__" not in key})
        for name in self._default_parts():
            if any(key.startswith(f"{name}__") for key in params):
                setattr(self, name, self._part(name))
                for prefix, member in self._members(name).items():
                    own = [key for key in params if key.startswith(prefix)]
                    member.set_params(**{key.removeprefix(prefix): params.pop(key) for key in own})
        if params:
            raise InputError(f"Invalid parameter {next(iter(params))!r} for {type(self).__name__}.")
        return self

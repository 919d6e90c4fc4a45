"""The exceptions that users meet, and the checks that both methods share."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real

from qfl_dask.signatures import shown

MAX_SEED = 2**32 - 1
MAX_CLASSES = 10_000


class InputError(ValueError):
    """Bad input. The message names the file or parameter, the cause and any fix.

    A Python parameter stands in backticks, as in `per_class` or `overwrite=True`, or opens the
    message, as in "ridge must be". The command shows its flag in that place. No URL keeps its
    signature or password in it.
    """

    def __init__(self, *message: object) -> None:
        super().__init__(*map(shown, message))


class ReadError(InputError):
    """A file is damaged or out of reach. The work done before it was met is still good."""


class Elsewhere(InputError):
    """Two things that should cover the same ground do not meet."""


class AlreadyFinished(Exception):
    """The output of a command is there, from the same inputs and settings."""

    def __str__(self) -> str:
        done = "is already finished, from the same inputs and settings"
        return f"{shown(self.args[0])} {done}. Nothing was redone."


def few(items: Iterable[object], limit: int = 12) -> str:
    """For a message: the first items, and how many more there are."""
    items = list(items)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def counted(count: int, noun: str) -> str:
    """For a message: "1 band" or "1,200 bands"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def require_integer(name: str, value: object, lowest: int, highest: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not lowest <= int(value) <= highest:
        raise InputError(f"{name} must be from {lowest:,} to {highest:,}, not {int(value):,}.")


def require_positive(name: str, value: object) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 < float(value) < float("inf")
    ):
        raise InputError(f"{name} must be a number above zero, not {value!r}.")


def require_max_novelty(value: object) -> None:
    if value != float("inf"):
        require_positive("max_novelty", value)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def require_classes(classes: Sequence[object], source: str) -> None:
    if len(classes) == 1:
        raise InputError(
            f"{source} has a single class, {classes[0]!r}. Training needs at least two."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")


def refuse_for_amounts(**options: object) -> None:
    """Refuse any of these options that is set."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"`{name}` is for classes, and this model maps amounts. Leave it out.")

"""The one exception that a user's mistake raises, and the checks that both methods share."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real

MAX_SEED = 2**32 - 1
MAX_CLASSES = 10_000


class InputError(ValueError):
    """Bad input. The message names the file or parameter, the cause and any fix."""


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


def require_same_order(
    source: str, names: Sequence[str] | None, ours: Sequence[str] | None
) -> None:
    """Band names that are not the model's follow another convention, and prove nothing."""
    for band, (name, expected) in enumerate(zip(names or (), ours or (), strict=False), 1):
        if name != expected and name in (ours or ()):
            raise wrong_band(source, band, name, expected)


def wrong_band(source: str, band: int, found: object, expected: object) -> InputError:
    return InputError(
        f"Band {band} of {source} is {found}, but the model has {expected} there. Give it the "
        "model's bands, in the same order."
    )

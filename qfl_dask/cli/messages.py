"""The library's messages in the command's words: flags in place of Python's parameters."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from typing import Any, TextIO

from cyclopts import App, CycloptsPanel, MissingArgumentError, UnusedCliTokensError

from qfl_dask.signatures import shown

# A parameter is a word of its own, and so is not a part of a path such as data/`mask`.tif.
_PARAMETER = re.compile(
    r"(?<![^\s(])`(\w+)(?:=([^`]+))?`( of `open_labels`)?(?=[.,:;)]*(?:\s|$))|^(\w+)(?= must be )"
)
# The parameters whose flags are not found under the same name.
_RENAMED = {"field": "--label-field", "layer": "--label-layer", "C": "--cost", "masks": "--mask"}


def _flags_under(app: App) -> Iterator[tuple[str, str]]:
    if app.default_command:
        for argument in app.assemble_argument_collection():
            if argument.name.startswith("--"):
                yield argument.field_info.name, argument.name
    for name in app:
        if not name.startswith("-"):
            yield from _flags_under(app[name])


@cache
def _flags() -> dict[str, str]:
    from qfl_dask.cli.main import app

    return dict(_flags_under(app)) | _RENAMED


def _as_flag(match: re.Match[str]) -> str:
    name, value, is_of_labels = match[1] or match[4], match[2], match[3]
    if match[1] and any(match[0] in word for word in sys.argv):  # in a name that the user typed
        return match[0]
    if (flag := _flags().get(f"label_{name}" if is_of_labels else name)) is None:
        return match[0]
    if value == "False":
        return "--no-" + flag.removeprefix("--")
    return flag if value in (None, "True") else flag + " " + re.sub(r"[\[\]\"' ]", "", value)


def with_flags(message: object) -> str:
    """Turn "`mask_values=[3, 8]`" into "--mask-values 3,8", and "`update=True`" into "--update"."""
    return _PARAMETER.sub(_as_flag, shown(message))


@contextmanager
def warning_with_flags() -> Iterator[None]:
    """Inside, the library's warnings name flags in place of parameters."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg, record.args = with_flags(record.getMessage()), ()
        return True

    logger = logging.getLogger("qfl_dask")
    logger.addFilter(reword)
    try:
        yield
    finally:
        logger.removeFilter(reword)


class _Unsigned:
    """A text stream that leaves out the signature and password of each URL."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(shown(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printing_no_signatures() -> Iterator[None]:
    """Inside, nothing that is printed shows a URL's signature or password."""
    with redirect_stdout(_Unsigned(sys.stdout)), redirect_stderr(_Unsigned(sys.stderr)):
        yield


def with_usage_panel(error: object) -> Any:
    """A mistake in the arguments, in its panel. The panel would wrap a signature out of reach."""
    message = shown(error)
    if isinstance(error, UnusedCliTokensError):
        message += "\nTo give a flag several files, repeat the flag before each."
    elif isinstance(error, MissingArgumentError):
        message += "\nAdd --help to see the arguments in order, with an example."
    return CycloptsPanel(message)

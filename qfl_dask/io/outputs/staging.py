"""An output appears whole or not at all, and replaces only what it was told to."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from qfl_dask.errors import InputError
from qfl_dask.io.stores import Kind, kind_of


def _require_replaceable(path: Path, kind: Kind | None, overwrite: bool) -> None:
    if store := next((parent for parent in path.resolve().parents if kind_of(parent)), None):
        raise InputError(f"{path} lies inside the store {store}. Choose another place.")
    if not path.exists() or (kind and path.is_dir() and not any(path.iterdir())):
        return
    if kind_of(path) != kind or path.is_dir() != bool(kind):
        what = f"a qfl {kind} store" if kind else "a file"
        raise InputError(f"{path} exists and is not {what}, so it stays. Choose another name.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another name, or replace it with --overwrite.")


def require_apart(output: Path, inputs: Sequence[str]) -> None:
    if output.exists() and any(Path(x).exists() and output.samefile(x) for x in inputs):
        raise InputError(f"{output} is also an input, so it stays. Choose another name.")


@contextmanager
def staged(path: str | os.PathLike[str], kind: Kind | None, overwrite: bool) -> Iterator[Path]:
    """Where to write a store of this kind, or a file. It moves to `path` if all goes well."""
    _require_replaceable(Path(path), kind, overwrite)
    final = Path(path).resolve()
    staging = final.with_name(f".{final.name}.{uuid.uuid4().hex[:8]}.partial")
    staging.mkdir(parents=True)
    new, old = staging / "new", staging / "old"
    try:
        yield new
        _require_replaceable(Path(path), kind, overwrite)
        if final.is_dir():
            final.rename(old)
        new.replace(final)
    finally:
        if old.exists() and not final.exists():
            old.rename(final)
        shutil.rmtree(staging, ignore_errors=True)

"""The flags and plumbing that commands share for what they write."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from cyclopts import Parameter

from qfl_dask.errors import InputError

Output: TypeAlias = Annotated[Path, Parameter(name=["--output", "-o"], help="Where to write.")]
Overwrite: TypeAlias = Annotated[
    bool, Parameter(help="Replace an existing output, once the new one is whole.")
]
JsonFile: TypeAlias = Annotated[
    Path | None, Parameter(name="--json", help="Also write the result to this JSON file.")
]


@contextmanager
def json_output(path: Path | None, overwrite: bool) -> Iterator[Callable[[Any], object]]:
    """A function that saves a result, if a file was asked for. The path is checked first."""
    if path is None:
        yield lambda result: None
        return
    if path.suffix.lower() != ".json":
        raise InputError(f"--json needs a name that ends in .json, not {path}.")
    from qfl_dask.io.outputs.staging import staged

    with staged(path, None, overwrite) as target:
        yield lambda result: target.write_text(json.dumps(result, indent=2) + "\n", "utf-8")


def print_accuracy(result: dict[str, Any]) -> None:
    measures = {
        "Overall accuracy": result["overall_accuracy"],
        "Average accuracy": result["average_accuracy"],
        "Kappa": result["kappa"],
    }
    measures |= {f"  {name}": value for name, value in result["class_accuracy"].items()}
    width = max(map(len, measures))
    for name, value in measures.items():
        print(f"{name:<{width}}  {100 * value['mean']:6.2f}% ± {100 * value['std']:.2f}")
    if result["not_assessed"]:
        print(f"Not assessed, with nothing to test: {', '.join(map(str, result['not_assessed']))}")

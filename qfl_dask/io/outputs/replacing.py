"""What a run may replace. Each refusal says why, and how to go on."""

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.inputs import first_input
from qfl_dask.io.outputs.plans import Output, Plan
from qfl_dask.io.outputs.receipts import Facts
from qfl_dask.io.stores import StoreType, is_zarr, record_of, store_type_of
from qfl_dask.locations import Location, files_under


def require_no_input(*outputs: Location) -> None:
    """Refuse to replace a file that this call reads, or a store that holds one."""
    for output in filter(lambda output: output.exists(), outputs):
        inside = files_under(output) if output.is_dir() else ()
        if found := first_input([output, *(output / name for name in inside)]):
            raise InputError(f"{found} is also an input, so it stays. Choose another name.")
        if store := first_input(x for x in output.absolute().parents[:2] if is_zarr(x)):
            raise InputError(f"{output} is part of the input {store}. Choose another name.")


def is_finished(path: Location, store_type: StoreType | None) -> bool:
    """Whether a whole store of this type, or a file, is at `path`. Anything else is an error."""
    if not path.exists() or (store_type and path.is_dir() and not any(path.iterdir())):
        return False
    if store_type_of(path) != store_type or path.is_dir() != bool(store_type):
        what = f"a qfl {store_type} store" if store_type else "a file"
        raise InputError(f"{path} exists and is not {what}, so it stays. Choose another name.")
    return not store_type or record_of(path).get("complete") is True


def _differences(ours: Facts, theirs: Facts) -> list[str]:
    return [name for name in ours if ours[name] != theirs.get(name)]


def check_finished(output: Output, plan: Plan, was_allowed: bool) -> bool:
    """Refuse to replace a finished output without leave. Return whether it is to be updated.

    Raises `AlreadyFinished` if it is this job's own result. `was_allowed` says that an interrupted
    run of this job had leave to replace it.
    """
    path = output.path
    receipt = plan.receipt(path) if plan.facts else None
    made_from = receipt.facts if receipt else None
    differences = _differences(plan.facts or {}, made_from or {})
    if made_from and not differences and not (change := plan.changes()):
        raise AlreadyFinished(path)
    can_update = bool(made_from) and set(differences) <= {"input"}
    if output.overwrite or was_allowed or (output.update and can_update):
        return can_update and output.update
    if can_update and plan.resumes != "never":
        change = "was made from other input" if differences else change
        raise InputError(f"{path} exists, and {change}. Pass `update=True`, or `overwrite=True`.")
    cause = f", and was made with another {' and '.join(differences)}" if made_from else ""
    if output.update and not made_from:
        cause = ", and is not as qfl left it"
    raise InputError(
        f"{path} exists{cause}. Choose another name, or replace it with `overwrite=True`."
    )


def check_half_made(output: Output, ours: Facts, theirs: Facts) -> None:
    """Refuse to discard another job's unfinished work on an output, without leave."""
    differences = _differences(ours, theirs) or ["job"]
    if output.overwrite or (output.update and differences == ["input"]):
        return
    why = f"with another {' and '.join(differences)}. Finish it as it was begun, or start afresh"
    if differences == ["input"]:
        why = "and its input has changed since. Start afresh with `update=True`, or"
    raise InputError(f"{output.path} is half made, {why} with `overwrite=True`.")

"""Writing a model or a codebook as an output."""

from collections.abc import Callable

from qfl_dask.errors import AlreadyFinished
from qfl_dask.io.model_store import ModelData, write_model
from qfl_dask.io.outputs.receipts import Facts
from qfl_dask.io.outputs.staging import Output, Plan, writing
from qfl_dask.io.stores import StoreType


def write_once(
    output: Output, store_type: StoreType, facts: Facts | None, train: Callable[[], ModelData]
) -> bool:
    """Save what `train` gives; or return False if the output is there, from the same facts."""
    try:
        with writing(output, Plan(store_type, facts)) as job:
            write_model(job.target, store_type, train())
    except AlreadyFinished:
        return False
    return True

"""What adlfs and UPath leave undone for Azure: an account in the URL, and slow copies."""

import time
from typing import Any, Self

from fsspec.asyn import sync
from upath.implementations.cloud import AzurePath


class AccountPath(AzurePath):
    """A path such as abfs://container@account.dfs.core.windows.net, whose `str` keeps the account.

    `UPath` drops it, and would reach another account.
    """

    __slots__ = ()

    def __new__(cls, *segments: Any, **options: Any) -> Self:
        return object.__new__(cls)  # `UPath` would choose its own class for the protocol

    def __str__(self) -> str:
        protocol, _, path = super().__str__().partition("://")
        container, slash, rest = path.partition("/")
        host = f"{self.storage_options['account_name']}.dfs.core.windows.net"
        return f"{protocol}://{container}@{host}{slash}{rest}"


def await_copy(target: Any) -> None:
    """Wait until a file is whole. Azure may copy in the background, and adlfs returns at once."""
    blob = target.fs.service_client.get_blob_client(*target.path.split("/", 1))
    while (status := sync(target.fs.loop, blob.get_blob_properties).copy.status) == "pending":
        time.sleep(0.2)
    if status != "success":
        raise OSError(f"Azure could not copy a file to {target}: {status}. Run it again.")

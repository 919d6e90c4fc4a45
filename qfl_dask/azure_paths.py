"""Azure URLs that name their storage account, as abfs://container@account.dfs.core.windows.net."""

from typing import Any, Self

from upath.implementations.cloud import AzurePath


class AccountPath(AzurePath):
    """A path whose `str` keeps the account. `UPath` drops it, and would reach another account."""

    __slots__ = ()

    def __new__(cls, *segments: Any, **options: Any) -> Self:
        return object.__new__(cls)  # `UPath` would choose its own class for the protocol

    def __str__(self) -> str:
        protocol, _, path = super().__str__().partition("://")
        container, slash, rest = path.partition("/")
        host = f"{self.storage_options['account_name']}.dfs.core.windows.net"
        return f"{protocol}://{container}@{host}{slash}{rest}"

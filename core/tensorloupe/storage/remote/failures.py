"""The errors of fsspec's file systems, as sentences. Each library raises types of its own."""

import errno
import socket
import sys
from collections.abc import Mapping
from typing import TypeAlias

from tensorloupe.storage.remote.links import Refused, Transient
from tensorloupe.storage.urls import scrubbed
from tensorloupe.system.errors import Error, Unavailable

_Exports: TypeAlias = Mapping[str, tuple[str, ...]]
"""Exception types by the module that exports them. All of these libraries are optional."""

_NO_CREDENTIALS: _Exports = {"botocore.exceptions": ("NoCredentialsError",)}
_BAD_CREDENTIALS: _Exports = {
    "botocore.exceptions": (
        "CredentialRetrievalError",
        "PartialCredentialsError",
        "UnknownCredentialError",
    ),
    "google.auth.exceptions": ("DefaultCredentialsError",),
    "azure.identity": ("CredentialUnavailableError",),
}
_NO_CONNECTION: _Exports = {
    "botocore.exceptions": (
        "ConnectionClosedError",
        "ConnectTimeoutError",
        "EndpointConnectionError",
        "ProxyConnectionError",
    ),
    "aiohttp": ("ClientConnectorError", "ConnectionTimeoutError"),
    "requests.exceptions": ("ConnectionError",),
    "paramiko.ssh_exception": ("NoValidConnectionsError",),
}
_SILENCE: _Exports = {
    "botocore.exceptions": ("ReadTimeoutError",),
    "requests.exceptions": ("Timeout",),
}


class NoCredentials(Refused):
    pass


def failure(name: str, url: str, error: Exception) -> Error:
    """`Transient` if another try may succeed."""
    if isinstance(error, _loaded(_NO_CREDENTIALS)):
        return NoCredentials(f"{name} needs credentials, and none were found.")
    if isinstance(error, _loaded(_BAD_CREDENTIALS)):
        # Not its text: a program that failed to give credentials may have printed them.
        return Unavailable(f"{name} cannot be read: {type(error).__name__}.")
    if isinstance(error, (ConnectionError, socket.gaierror, *_loaded(_NO_CONNECTION))):
        return Transient(f"{name} cannot be reached: there is no connection. Check the network.")
    if isinstance(error, (TimeoutError, *_loaded(_SILENCE))):
        return Transient(f"{name} cannot be read: its server has stopped answering.")
    told = scrubbed(str(error), url).rstrip(".") or type(error).__name__
    message = f"{name} cannot be read: {told.splitlines()[0]}."
    is_final = isinstance(error, ImportError | ValueError | TypeError | NotImplementedError)
    is_final |= getattr(error, "errno", None) == errno.EINVAL
    return Unavailable(message) if is_final else Transient(message)


def _loaded(exports: _Exports) -> tuple[type[Exception], ...]:
    """A library that has not been imported has raised nothing, so none is imported for this."""
    return tuple(
        kind
        for module, names in exports.items()
        for name in names
        if (kind := getattr(sys.modules.get(module), name, None))
    )

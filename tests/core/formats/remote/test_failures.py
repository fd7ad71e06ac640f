"""A file system's error is told by its type, whatever it is called."""

import socket

import pytest
from aiohttp import ServerTimeoutError
from botocore import exceptions as boto
from fsspec.exceptions import FSTimeoutError

from tensorloupe.storage.remote.failures import NoCredentials, failure
from tensorloupe.storage.remote.links import Transient
from tensorloupe.system.errors import Unavailable

URL = "s3://bucket/a.pt"
UNREACHED = "cannot be reached: there is no connection. Check the network."
SILENT = "cannot be read: its server has stopped answering."


class Renamed(boto.NoCredentialsError):
    pass


class ConnectorTimeoutOptionError(ValueError):
    pass


@pytest.mark.parametrize(
    ("error", "kind", "told"),
    [
        (Renamed(), NoCredentials, "needs credentials, and none were found."),
        (
            boto.CredentialRetrievalError(provider="a program", error_msg="secret"),
            Unavailable,
            "cannot be read: CredentialRetrievalError.",
        ),
        (boto.EndpointConnectionError(endpoint_url=URL), Transient, UNREACHED),
        (boto.ConnectTimeoutError(endpoint_url=URL), Transient, UNREACHED),
        (ConnectionRefusedError(), Transient, UNREACHED),
        (socket.gaierror(), Transient, UNREACHED),
        (boto.ReadTimeoutError(endpoint_url=URL), Transient, SILENT),
        (ServerTimeoutError(), Transient, SILENT),
        (FSTimeoutError(), Transient, SILENT),
        (
            ConnectorTimeoutOptionError("unknown"),
            Unavailable,
            "cannot be read: unknown.",
        ),
        (RuntimeError(), Transient, "cannot be read: RuntimeError."),
    ],
)
def test_each_kind_has_its_sentence(error, kind, told):
    found = failure("a.pt", URL, error)
    assert (type(found), str(found)) == (kind, f"a.pt {told}")

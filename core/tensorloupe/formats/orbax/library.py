"""tensorstore, which comes with the `orbax` extra, and its errors as ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorloupe.system.errors import Error
from tensorloupe.system.extras import needs_extra
from tensorloupe.tensor.text import printable


def tensorstore_for(source: str) -> Any:
    try:
        import tensorstore
    except ImportError:
        raise Error(f"{source} is an Orbax checkpoint, which {needs_extra('orbax')}") from None
    return tensorstore


@contextmanager
def translated(what: str) -> Iterator[None]:
    """Turn a failure of tensorstore into an `Error` about `what`."""
    try:
        yield
    except (ValueError, IndexError, OverflowError, OSError) as error:
        # Its messages start with a status code, and end with specs and places in its source.
        cause = re.sub(r"(?s)^[A-Z_]+: | \[(\w+=|source locations).*", "", str(error))
        raise Error(f"{what} is damaged or incomplete ({printable(cause[-300:])}).") from None

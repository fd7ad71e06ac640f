"""Standard output and standard error: what they can show, and writing to them."""

import codecs
import errno
import io
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensorloupe.system.errors import Error, cause_of
from tensorloupe_app.cli import status

if TYPE_CHECKING:
    from tensorloupe.report.text.page import Page

# Stand-ins of the same width, so that columns stay aligned in any encoding.
_LOOKALIKES = str.maketrans("×–−≈→│├└─…‖", "x--~>|+`-~|")
_ROWS_AT_ONCE = 256


def prepare() -> None:
    """Make both streams take any character, whatever the locale can encode."""
    # A closed stream is None, as both are under pythonw, and libraries write without looking.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    codecs.register_error("tensorloupe", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="tensorloupe")


def _stand_in(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return missing.translate(_LOOKALIKES).encode("ascii", "backslashreplace"), error.end


def page() -> "Page":
    """What standard output can show."""
    from tensorloupe.report.text.page import Page

    if not sys.stdout.isatty():
        return Page(encoding=sys.stdout.encoding)
    colour = os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")
    return Page(shutil.get_terminal_size().columns, colour, sys.stdout.encoding)


def write(pieces: Iterable[str]) -> None:
    try:
        if sys.stdout.isatty():  # click knows what each kind of console makes of colour codes.
            for piece in pieces:
                click.echo(piece, sys.stdout, nl=False)
        else:  # It would flush each line.
            sys.stdout.writelines(pieces)
            sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno == errno.EINVAL:  # How Windows tells of a closed pipe.
            raise BrokenPipeError from None
        raise Error(f"Standard output cannot be written: {cause_of(error)}.") from None


def write_lines(lines: Iterable[str]) -> None:
    write(f"{line}\n" for line in lines)


def write_json(document: Mapping[str, object]) -> None:
    write(_json_pieces(document))


def _json_pieces(document: Mapping[str, object]) -> Iterator[str]:
    """A field that is an iterator is written as a list, and is never in memory at once."""
    encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode
    yield "{"
    for at, (key, value) in enumerate(document.items()):
        yield f"{', ' if at else ''}{encode(key)}: "
        if isinstance(value, Iterator):
            yield "["
            comma = ""
            while rows := list(islice(value, _ROWS_AT_ONCE)):
                yield comma + _rows_as_json(rows)[1:-1]
                comma = ", "
            yield "]"
        elif isinstance(value, list | dict) and len(value) > _ROWS_AT_ONCE:
            items: Iterator[Any] = iter(value.items() if isinstance(value, dict) else value)
            before = (brackets := encode(type(value)()))[0]
            while part := type(value)(islice(items, _ROWS_AT_ONCE)):
                yield before + encode(part)[1:-1]
                before = ", "
            yield brackets[1]
        else:
            yield encode(value)
    yield "}\n"


def _rows_as_json(rows: list[object]) -> str:
    """msgspec writes numbers ten times as fast, but cannot escape what lies beyond ASCII."""
    import msgspec

    with suppress(UnicodeError):
        # The hook takes numpy's float64 and, as `json` does, refuses every other foreign type.
        compact = msgspec.json.encode(rows, enc_hook=float.__float__)
        return msgspec.json.format(compact, indent=0).decode("ascii")
    return json.dumps(rows, allow_nan=False)


def complain(sentence: str) -> None:
    from tensorloupe.tensor.text import printable

    with suppress(OSError):
        print(f"tensorloupe: {printable(sentence)}", file=sys.stderr, flush=True)


def conclude(trouble: Sequence[str], found: bool = False) -> int:
    """Say what kept the result from being whole, and give the exit status."""
    for sentence in trouble:
        complain(sentence)
    return status.TROUBLE if trouble else status.FOUND if found else status.OK

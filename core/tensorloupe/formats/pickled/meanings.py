"""What well-known records stand for: Python's own types here, numpy's and torch's elsewhere."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tensorloupe.formats.common import limits
from tensorloupe.formats.pickled.records import DICT, ITSELF, Global, Record
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.pieces import Share

Meaning: TypeAlias = "Callable[[Record, Resolver], object]"
"""Our stand-in for a function that a pickle names. It gives a lazy array, or a simpler value.

It may trust the record's form: the resolver reports whatever it raises as damage.
"""

ITEM_COST = 128
"""About the bytes that one item of a container takes."""


class Resolver:
    """Gives each record its meaning, once, so that what the file shares stays shared."""

    def __init__(self, source: str, meanings: Mapping[str, Meaning]) -> None:
        self.source = source
        self.notes: dict[LazyArray, str] = {}
        """What a meaning has to say about the array that it gave."""
        self.shares: dict[LazyArray, Share] = {}
        """The arrays that are one rank's share of a tensor."""
        self._meanings = meanings
        self._resolved: dict[Record, object] = {}
        self._depth = 0
        self._copied = 0

    def charge(self, nbytes: int) -> None:
        """Count a copy before making it: a pickle can reuse a long argument without end."""
        self._copied += nbytes
        limits.check(self.source, self._copied, limits.PICKLE_BYTES, "bytes of pickle")

    def __call__(self, value: object) -> Any:
        if not isinstance(value, Record) or (meaning := self._meanings.get(value.name)) is None:
            return value
        if value not in self._resolved:
            self._depth += 1
            try:
                limits.check(self.source, self._depth, limits.NESTING, "levels of nesting")
                result = meaning(value, self)
                self._resolved[value] = result if result is value else self(result)
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
                message = (
                    f"{self.source} is damaged: its pickle gives {value.name} wrong arguments."
                )
                raise Error(message) from None
            finally:
                self._depth -= 1
        return self._resolved[value]


def first_argument(record: Record, _: Resolver) -> object:
    return record.args[0] if record.args else []


def _mapping(record: Record, resolve: Resolver) -> Record:
    """A kind of dict, less its attributes: a state_dict's `_metadata` is only version numbers."""
    given = record.args[0] if record.args else None
    listed = given if isinstance(given, list) else []
    attributes = record.state.pairs if isinstance(record.state, Record) else []
    resolve.charge(ITEM_COST * (len(listed) + len(attributes)))
    pairs = [(key, value) for key, value in listed]
    if isinstance(given, Record):
        pairs.append((ITSELF, given))
    pairs += (pair for pair in attributes if pair[0] != "_metadata")
    return Record(DICT, pairs=pairs + record.pairs)


def _reconstructed(record: Record, _: Resolver) -> Record:
    kind, _base, value = record.args
    pairs = record.pairs if value is None else [(ITSELF, value), *record.pairs]
    return Record(kind.name, (), record.state, record.items, pairs)


def _encoded(record: Record, resolve: Resolver) -> object:
    """How protocols below 3 write bytes."""
    text, encoding = record.args
    resolve.charge(len(text))
    return text.encode("latin-1") if encoding in ("latin1", "latin-1") else record


def _bytes(record: Record, resolve: Resolver) -> object:
    if len(record.args) == 2:
        return _encoded(record, resolve)
    return record.args[0] if record.args else b""


def _complex(record: Record, _: Resolver) -> str:
    real, imaginary = record.args
    return str(complex(real, imaginary))


def _path(record: Record, resolve: Resolver) -> str:
    resolve.charge(sum(map(len, record.args)))
    first, *rest = record.args or (".",)
    return "/".join([first.rstrip("/\\") if rest else first, *rest])


def _attribute(record: Record, _: Resolver) -> object:
    """How protocols below 4 write a nested class."""
    owner, name = record.args[:2]
    named = isinstance(owner, Global) and isinstance(name, str)
    return Global(f"{owner.name}.{name[:256]}") if named else record


PYTHON: Mapping[str, Meaning] = {
    **{f"collections.{name}": _mapping for name in ("OrderedDict", "defaultdict", "Counter")},
    **{f"builtins.{name}": first_argument for name in ("set", "frozenset")},
    **{f"builtins.{name}": _bytes for name in ("bytes", "bytearray")},
    **{
        f"{module}.{pure}{system}Path": _path
        for module in ("pathlib", "pathlib._local")
        for pure in ("", "Pure")
        for system in ("Posix", "Windows")
    },
    "builtins.complex": _complex,
    "builtins.getattr": _attribute,
    "collections.deque": lambda record, _: record.items or record,
    "copyreg._reconstructor": _reconstructed,
    "_codecs.encode": _encoded,
}

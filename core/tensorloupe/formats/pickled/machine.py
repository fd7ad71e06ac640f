"""The pickle machine, for protocols 0 to 5. It builds records where `pickle` would call things.

`pickle.Unpickler` with `find_class` overridden would call nothing either, but it allocates whatever
a file claims, holds the GIL throughout, and reads every array into memory.
"""

import codecs
import io
import pickle
import struct
from collections.abc import Callable
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.pickled import joblib
from tensorloupe.formats.pickled.records import DICT, PERSISTENT, Global, Mentions, Record
from tensorloupe.storage.base import PartStorage, Storage
from tensorloupe.system.errors import Error

_LAZY_BYTES = 4096
_LINE_BYTES = 2**26
_OLD_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}


def load(storage: Storage, start: int = 0, mentions: Mentions | None = None) -> tuple[Any, int]:
    """The object pickled at `start`, and where the pickle ends.

    A long run of bytes stays in the file: it comes as a `Storage`.
    """
    return _run(_Machine(storage, start, mentions or Mentions()))


def _run(machine: "_Machine") -> tuple[Any, int]:
    storage = machine.storage
    read, stop = machine.file.read, pickle.STOP
    try:
        for _ in range(limits.PICKLE_STEPS):
            code = read(1)
            if code == stop:
                return machine.stack.pop(), machine.file.tell()
            if not code:
                raise EOFError
            _STEPS[code](machine)
    except EOFError:
        raise Error(f"{storage.name} is cut off or damaged: its pickle ends early.") from None
    except (LookupError, TypeError, ValueError, AttributeError):
        at = machine.file.tell()
        raise Error(f"{storage.name} is damaged: its pickle is broken at byte {at:,}.") from None
    raise limits.past(storage.name, limits.PICKLE_STEPS, "steps in its pickle")


class _Machine:
    def __init__(self, storage: Storage, start: int, mentions: Mentions, depth: int = 0) -> None:
        limits.check(storage.name, depth, limits.NESTING, "levels of nesting")
        self.storage = storage
        self.mentions = mentions
        self.depth = depth
        self.file = storage.as_file()
        self.file.seek(start)
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.taken = 0

    def take(self, length: int) -> bytes:
        if length > self.storage.size:
            raise EOFError
        self.count(length)
        data = self.file.read(length)
        if len(data) != length:
            raise EOFError
        return data

    def count(self, length: int) -> None:
        self.taken += length
        if self.taken > limits.PICKLE_BYTES:
            raise limits.past(self.storage.name, limits.PICKLE_BYTES, "bytes of pickle")

    def number(self, width: int, *, signed: bool = False) -> int:
        data = self.file.read(width)
        if len(data) != width:
            raise EOFError
        return int.from_bytes(data, "little", signed=signed)

    def line(self) -> bytes:
        line = self.file.readline(_LINE_BYTES)
        if not line.endswith(b"\n"):
            raise EOFError
        self.count(len(line))
        return line[:-1]

    def text(self, width: int) -> str:
        return self.take(self.number(width)).decode("utf-8", "surrogatepass")

    def blob(self, width: int) -> bytes | Storage:
        return self.span(self.number(width))

    def span(self, length: int) -> bytes | Storage:
        if length <= _LAZY_BYTES:
            return self.take(length)
        start = self.file.tell()
        if start + length > self.storage.size:
            raise EOFError
        self.file.seek(length, io.SEEK_CUR)
        return PartStorage(self.storage.name, self.storage, start, length)

    def old_string(self, width: int) -> str | Storage:
        """Python 2's `str`, which is text or an array's bytes. Latin-1 loses neither."""
        data = self.blob(width)
        return data.decode("latin-1") if isinstance(data, bytes) else data

    def mark(self) -> None:
        self.outer.append(self.stack)
        self.stack = []

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def top(self, count: int) -> list[Any]:
        items = self.stack[-count:]
        if len(items) < count:
            raise IndexError
        del self.stack[-count:]
        return items

    def remember(self, slot: int) -> None:
        self.memo[slot] = self.stack[-1]

    def append(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target if isinstance(target, list) else target.items).extend(items)

    def assign(self, items: list[Any]) -> None:
        self.stack[-1].pairs.extend(_paired(items))

    def build(self) -> None:
        state = self.stack.pop()
        if isinstance(self.stack[-1], Record):
            self.stack[-1].state = state
            if self.stack[-1].name in joblib.WRAPPERS:
                self.stack[-1] = joblib.array(self.storage.name, state, self.span, self.inner)

    def inner(self) -> Any:
        """A pickle of its own that starts here, in the middle of this one."""
        value, end = _run(_Machine(self.storage, self.file.tell(), self.mentions, self.depth + 1))
        self.file.seek(end)
        return value

    def named(self, module: Any, name: Any) -> Global:
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError
        dotted = f"{_OLD_MODULES.get(module, module)[:256]}.{name[:256]}"
        self.mentions.names.add(dotted)
        return Global(dotted)

    def persistent(self, reference: Any) -> Record | Global:
        # PyTorch's legacy stream gives a module's class together with its source text.
        if isinstance(reference, tuple) and reference[0] == "module" and len(reference) == 4:
            return reference[1] if isinstance(reference[1], Global) else Record("", reference)
        self.mentions.references.append(reference)
        return Record(PERSISTENT, (reference,))

    def out_of_band(self) -> None:
        raise Error(
            f"{self.storage.name} was pickled with out-of-band buffers, "
            "so the values of its arrays are not in the file."
        )


def _paired(items: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(items[::2], items[1::2], strict=True))


def _named_global(machine: _Machine) -> Global:
    return machine.named(machine.line().decode(), machine.line().decode())


def _call(callee: Any, args: Any, keywords: Any = None) -> Record:
    if not isinstance(args, tuple):
        raise TypeError
    # What is called may itself be the result of a call, and hold data.
    record = Record(callee.name, args) if isinstance(callee, Global) else Record("", (callee, args))
    if keywords is not None:
        record.items.append(keywords)
    return record


def _instance(items: list[Any]) -> Record:
    return _call(items[0], tuple(items[1:]))


def _decimal(line: bytes) -> int:
    return line == b"01" if line in (b"00", b"01") else int(line.removesuffix(b"L"))


def _pushing(make: Callable[[_Machine], object]) -> Callable[[_Machine], None]:
    def step(machine: _Machine) -> None:
        value = make(machine)  # First, since it may replace the stack.
        machine.stack.append(value)

    return step


_VALUES: dict[bytes, Callable[[_Machine], object]] = {
    pickle.NONE: lambda m: None,
    pickle.NEWTRUE: lambda m: True,
    pickle.NEWFALSE: lambda m: False,
    pickle.INT: lambda m: _decimal(m.line()),
    pickle.LONG: lambda m: _decimal(m.line()),
    pickle.BININT: lambda m: m.number(4, signed=True),
    pickle.BININT1: lambda m: m.number(1),
    pickle.BININT2: lambda m: m.number(2),
    pickle.LONG1: lambda m: m.number(m.number(1), signed=True),
    pickle.LONG4: lambda m: int.from_bytes(m.take(m.number(4)), "little", signed=True),
    pickle.FLOAT: lambda m: float(m.line()),
    pickle.BINFLOAT: lambda m: struct.unpack(">d", m.take(8))[0],
    pickle.STRING: lambda m: codecs.decode(m.line()[1:-1], "unicode_escape"),
    pickle.SHORT_BINSTRING: lambda m: m.old_string(1),
    pickle.BINSTRING: lambda m: m.old_string(4),
    pickle.UNICODE: lambda m: m.line().decode("raw_unicode_escape"),
    pickle.SHORT_BINUNICODE: lambda m: m.text(1),
    pickle.BINUNICODE: lambda m: m.text(4),
    pickle.BINUNICODE8: lambda m: m.text(8),
    pickle.SHORT_BINBYTES: lambda m: m.blob(1),
    pickle.BINBYTES: lambda m: m.blob(4),
    pickle.BINBYTES8: lambda m: m.blob(8),
    pickle.BYTEARRAY8: lambda m: m.blob(8),
    pickle.EMPTY_TUPLE: lambda m: (),
    pickle.TUPLE1: lambda m: (m.stack.pop(),),
    pickle.TUPLE2: lambda m: tuple(m.top(2)),
    pickle.TUPLE3: lambda m: tuple(m.top(3)),
    pickle.TUPLE: lambda m: tuple(m.marked()),
    pickle.EMPTY_LIST: lambda m: [],
    pickle.LIST: lambda m: m.marked(),
    pickle.EMPTY_SET: lambda m: [],
    pickle.FROZENSET: lambda m: m.marked(),
    pickle.EMPTY_DICT: lambda m: Record(DICT),
    pickle.DICT: lambda m: Record(DICT, pairs=_paired(m.marked())),
    pickle.DUP: lambda m: m.stack[-1],
    pickle.GET: lambda m: m.memo[int(m.line())],
    pickle.BINGET: lambda m: m.memo[m.number(1)],
    pickle.LONG_BINGET: lambda m: m.memo[m.number(4)],
    pickle.GLOBAL: _named_global,
    pickle.STACK_GLOBAL: lambda m: m.named(*m.top(2)),
    pickle.EXT1: lambda m: m.named("extension", str(m.number(1))),
    pickle.EXT2: lambda m: m.named("extension", str(m.number(2))),
    pickle.EXT4: lambda m: m.named("extension", str(m.number(4))),
    pickle.REDUCE: lambda m: _call(*m.top(2)),
    pickle.NEWOBJ: lambda m: _call(*m.top(2)),
    pickle.NEWOBJ_EX: lambda m: _call(*m.top(3)),
    pickle.INST: lambda m: _instance([_named_global(m), *m.marked()]),
    pickle.OBJ: lambda m: _instance(m.marked()),
    pickle.PERSID: lambda m: m.persistent(m.line().decode()),
    pickle.BINPERSID: lambda m: m.persistent(m.stack.pop()),
}

_STEPS: dict[bytes, Callable[[_Machine], object]] = {
    **{code: _pushing(make) for code, make in _VALUES.items()},
    pickle.PROTO: lambda m: m.number(1),
    pickle.FRAME: lambda m: m.number(8),
    pickle.READONLY_BUFFER: lambda m: None,
    pickle.NEXT_BUFFER: _Machine.out_of_band,
    pickle.MARK: _Machine.mark,
    pickle.POP: lambda m: m.stack.pop() if m.stack else m.marked(),
    pickle.POP_MARK: _Machine.marked,
    pickle.PUT: lambda m: m.remember(int(m.line()[:10])),
    pickle.BINPUT: lambda m: m.remember(m.number(1)),
    pickle.LONG_BINPUT: lambda m: m.remember(m.number(4)),
    pickle.MEMOIZE: lambda m: m.remember(len(m.memo)),
    pickle.APPEND: lambda m: m.append(m.top(1)),
    pickle.APPENDS: lambda m: m.append(m.marked()),
    pickle.ADDITEMS: lambda m: m.append(m.marked()),
    pickle.SETITEM: lambda m: m.assign(m.top(2)),
    pickle.SETITEMS: lambda m: m.assign(m.marked()),
    pickle.BUILD: _Machine.build,
}

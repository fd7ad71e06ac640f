"""Small results that every chunk of a merged weight needs, kept within one budget."""

import threading
from collections import deque
from collections.abc import Callable
from weakref import ReferenceType, ref

from tensorloupe.tensor.dtypes import Array

_BUDGET = 48 * 1024 * 1024
_FEWEST = 8
"""So many stay whatever their size: one weight needs several at once."""

_lock = threading.Lock()
_recent: deque[tuple[ReferenceType["Kept"], int]] = deque()


class Kept:
    """An array that is made when it is first wanted, and again if it was dropped meanwhile."""

    def __init__(self, make: Callable[[], Array]) -> None:
        self._make = make
        self._making = threading.Lock()
        self._value: Array | None = None

    def __call__(self) -> Array:
        with self._making:
            if (value := self._value) is None:
                value = self._value = self._make()
                self._make_room(value.nbytes)
            return value

    def __reduce__(self) -> tuple[type["Kept"], tuple[Callable[[], Array]]]:
        return Kept, (self._make,)

    def _make_room(self, size: int) -> None:
        with _lock:
            _recent.append((ref(self), max(size, _BUDGET // 256)))
            held = sum(each for _, each in _recent)
            while held > _BUDGET and len(_recent) > _FEWEST:
                oldest, freed = _recent.popleft()
                held -= freed
                if kept := oldest():
                    kept._value = None

"""The box in which the user gives the ends of a colour scale."""

import math
import re
from contextlib import suppress

from PySide6.QtCore import Signal

from tensorloupe_app.gui.kit.widgets import Field

_HELP = "The ends of the scale, as in “0.1 0.3” or “5 % 20 %”. One number is the upper end."

_OF_LIMIT = "One number: the magnitude at which the colours saturate, as in “0.3”."


class RangeField(Field):
    chosen = Signal()

    def __init__(self, *, is_limit: bool = False) -> None:
        super().__init__("Range of the scale", "range")
        self._is_limit, self._help = is_limit, _OF_LIMIT if is_limit else _HELP
        self.ends: tuple[float, float] | None = None
        self.setFixedWidth(self.fontMetrics().horizontalAdvance("0") * 11)
        self.setToolTip(self._help)
        self.editingFinished.connect(self._take)

    def forget(self) -> None:
        self.ends = None
        self.clear()
        self.set_fault("")

    def _take(self) -> None:
        ends, words = None, re.sub(r"\s+%", "%", self.text()).replace("−", "-").split()
        with suppress(ValueError):
            numbers = [float(w.rstrip("%,")) / (100 if "%" in w else 1) for w in words]
            low, high = [0.0, *numbers] if len(numbers) == 1 else numbers
            ends = (low, high) if low < high and math.isfinite(high - low) else None
            ends = None if self._is_limit and low not in (0, -high) else ends
        self.set_fault(self._help if words and ends is None else "")
        self.setToolTip(self._help)
        if ends != self.ends:
            self.ends = ends
            self.chosen.emit()

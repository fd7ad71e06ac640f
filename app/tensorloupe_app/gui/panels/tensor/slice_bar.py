"""For rank 3 and above: the choice of layout, of a slice's two axes, and of its place."""

from dataclasses import replace

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QComboBox, QFrame, QHBoxLayout, QSlider, QWidget

from tensorloupe.tensor.planes import Framing, Layout, Plane, layouts_for
from tensorloupe.tensor.regions import Shape
from tensorloupe_app.gui.kit.widgets import column, label, row

_TITLES: dict[Layout, str] = {
    "kernels": "Grid of kernels",
    "slice": "One slice",
    "stacked": "All slices, stacked",
}
_SLIDER_STEPS = 1 << 30


class AxisSlider(QWidget):
    moved = Signal()

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.at = 0
        self._axis, self._last = axis, 0
        self._label = label(style="muted")
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setAccessibleName(f"Position along axis {axis}")
        self.slider.valueChanged.connect(self._move)
        column(self, row(self._label, self.slider, margins=(4, 0, 0, 0)))

    def set(self, at: int, length: int) -> None:
        self.at, self._last = at, max(length - 1, 1)
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(min(self._last, _SLIDER_STEPS))
            self.slider.setValue(at * self.slider.maximum() // self._last)
        # Padded with spaces as wide as a digit, so that the slider stays put under the pointer.
        padded = str(at).rjust(len(str(self._last)), "\N{FIGURE SPACE}")
        self._label.setText(f"axis {self._axis}: {padded}")

    def _move(self, value: int) -> None:
        self.at = value * self._last // self.slider.maximum()
        self.moved.emit()


class FramingBar(QFrame):
    framed = Signal(object)
    """With the new `Framing`."""

    def __init__(self) -> None:
        super().__init__()
        self._framing = Framing()
        self._shape: Shape = ()
        self.layouts, self.rows, self.columns = QComboBox(), QComboBox(), QComboBox()
        for box, name in (
            (self.layouts, "Layout"),
            (self.rows, "Axis of the rows"),
            (self.columns, "Axis of the columns"),
        ):
            box.setAccessibleName(name)
            box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
            box.activated.connect(self._reframe)
        edge = (0, 0, 0, 0)
        self._axes = row(
            label("rows", "muted"), self.rows, label("columns", "muted"), self.columns, margins=edge
        )
        self.sliders: list[AxisSlider] = []
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(8, 3, 8, 3)
        self._row.addWidget(self.layouts)
        self._row.addWidget(self._axes)
        self._row.addStretch(0)
        self.hide()

    def show_plane(self, plane: Plane | None) -> None:
        shape = plane.sliced.shape if plane else ()
        self.setVisible(len(shape) >= 3)
        if plane is None or len(shape) < 3:
            return
        self._framing = framing = plane.framing
        if shape != self._shape:
            self._shape = shape
            self.layouts.clear()
            self.layouts.addItems([_TITLES[layout] for layout in layouts_for(shape)])
            for box in (self.rows, self.columns):
                box.clear()
                box.addItems([f"axis {axis} ({length:,})" for axis, length in enumerate(shape)])
        self.layouts.setCurrentIndex(layouts_for(shape).index(framing.layout))
        axes = framing.axes or (0, 1)
        self.rows.setCurrentIndex(axes[0])
        self.columns.setCurrentIndex(axes[1])
        self._axes.setVisible(framing.layout == "slice")
        while len(self.sliders) < len(shape):
            self.sliders.append(AxisSlider(len(self.sliders)))
            self.sliders[-1].moved.connect(self._reframe)
            self._row.insertWidget(self._row.count() - 1, self.sliders[-1], 1)
        for axis, slider in enumerate(self.sliders):
            if axis < len(shape):
                slider.set(framing.position[axis], shape[axis])
            free = framing.layout == "slice" and axis < len(shape) and axis not in axes
            slider.setVisible(free and shape[axis] > 1)

    def _reframe(self) -> None:
        before = self._framing.axes or (0, 1)
        rows, columns = self.rows.currentIndex(), self.columns.currentIndex()
        if rows == columns:  # Choosing the other's axis swaps the two.
            rows, columns = before[::-1]
        position = tuple(slider.at for slider in self.sliders[: len(self._shape)])
        layout = layouts_for(self._shape)[self.layouts.currentIndex()]
        self.framed.emit(
            replace(self._framing, layout=layout, axes=(rows, columns), position=position)
        )

"""Which part of a matrix is in view, at what zoom. Axis 0 is the rows and axis 1 the columns."""

import math

from tensorloupe.measure.pictures import Frame
from tensorloupe.tensor.planes import Cell

_WIDEST_CELL = 96.0
# Past this size cells only widen, since a number is wider than it is high.
_SQUARE_UP_TO = 22.0
_READING_ZOOM = 74.0


class Viewport:
    """Zoomed out, each axis fills the view. Zooming in first spreads the denser axis, until the
    cells are square, and then both."""

    def __init__(self, shape: Cell = (1, 1)) -> None:
        self.shape = shape
        self.size = (1, 1)
        self.origin = (0.0, 0.0)
        self._zoom = 0.0

    def scale(self, axis: int) -> float:
        """Pixels to a cell."""
        zoom = self._zoom
        if axis == 0 and zoom > _SQUARE_UP_TO:
            zoom = _SQUARE_UP_TO + (zoom - _SQUARE_UP_TO) / 10
        return max(zoom, self.size[axis] / self.shape[axis])

    def to_pixel(self, axis: int, cell: float) -> float:
        return (cell - self.origin[axis]) * self.scale(axis)

    def to_cell(self, axis: int, pixel: float) -> float:
        return self.origin[axis] + pixel / self.scale(axis)

    def visible(self, axis: int) -> range:
        end = math.ceil(self.to_cell(axis, self.size[axis]) - 1e-6)
        return range(int(self.origin[axis]), min(max(end, 1), self.shape[axis]))

    def frame(self) -> Frame:
        """The cells in view, with so many to a pixel that every pixel gets room on the screen."""
        spans = []
        for axis in (0, 1):
            step = max(math.ceil(1 / self.scale(axis) - 1e-9), 1)
            seen = self.visible(axis)
            # Whole pixels at fixed places, so that panning does not make the picture shimmer.
            stop = min(-(-seen.stop // step) * step, self.shape[axis])
            spans.append(range(seen.start // step * step, stop, step))
        return Frame(*spans)

    def resize(self, size: Cell) -> None:
        self.size = max(size[0], 1), max(size[1], 1)
        self._move_to(self.origin)

    def reshape(self, shape: Cell) -> None:
        """For a matrix that has grown or shrunk. The zoom stays."""
        self.shape = max(shape[0], 1), max(shape[1], 1)
        self._move_to(self.origin)

    def reveal(self, axis: int, at: int) -> None:
        """Pan as little as brings a row or a column into view."""
        first = min(max(self.origin[axis], at + 1 - self.size[axis] / self.scale(axis)), at)
        self._move_to((self.origin[0], first) if axis else (first, self.origin[1]))

    def fit(self) -> None:
        self._zoom, self.origin = 0.0, (0.0, 0.0)

    def zoom_by(self, factor: float, around: tuple[float, float]) -> None:
        """Keep the cell at the pixel `around` where it is."""
        held = self.to_cell(0, around[0]), self.to_cell(1, around[1])
        least = min(self.size[axis] / self.shape[axis] for axis in (0, 1))
        zoom = min(max(self._zoom, least) * factor, _WIDEST_CELL)
        self._zoom = zoom if zoom > least * 1.001 else 0.0
        self._hold(held, around)

    def pan_by(self, pixels: tuple[float, float]) -> None:
        self._hold(self.origin, pixels)

    def close_in_on(self, cell: Cell) -> None:
        """Near enough to read its number."""
        self._zoom = _READING_ZOOM
        self._hold((cell[0] + 0.5, cell[1] + 0.5), (self.size[0] / 2, self.size[1] / 2))

    def _hold(self, cell: tuple[float, float], pixel: tuple[float, float]) -> None:
        self._move_to((cell[0] - pixel[0] / self.scale(0), cell[1] - pixel[1] / self.scale(1)))

    def _move_to(self, origin: tuple[float, float]) -> None:
        row, column = (
            max(min(origin[axis], self.shape[axis] - self.size[axis] / self.scale(axis)), 0.0)
            for axis in (0, 1)
        )
        self.origin = row, column


def ticks(seen: range, least_gap: float, unit: int = 1) -> range:
    """Round multiples of `unit` within `seen`, at least `least_gap` apart."""
    wanted = max(least_gap / unit, 1.0)
    power = 10 ** int(math.log10(wanted))
    step = unit * next(power * factor for factor in (1, 2, 5, 10) if power * factor >= wanted)
    return range(-(-seen.start // step) * step, seen.stop, step)

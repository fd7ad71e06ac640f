"""What a heat map draws around and over its values: the norms of its lines, and its heads."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPainter, QPen

from tensorloupe.anatomy.divisions.division import Division
from tensorloupe.report.view.ramps import rgba
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.planes import Plane
from tensorloupe_app.gui.kit import paint
from tensorloupe_app.gui.kit.theme import Theme
from tensorloupe_app.gui.plots.viewport import Viewport

EDGE = 26
"""The depth of a strip of norms, in pixels."""
_CLOSEST_RULES = 7


def draw_norms(
    painter: QPainter, area: QRectF, view: Viewport, norms: Sequence[Array], theme: Theme
) -> None:
    """The rows' to the right, and the columns' above. A pixel shows the largest of its lines, and
    a line that is all zero or not finite fills the strip in a colour of its own."""
    for axis, lines in enumerate(norms):
        size = int(area.width() if axis else area.height())
        places = view.origin[axis] + np.arange(size) / view.scale(axis)
        firsts = places.astype(int).clip(0, lines.size - 1)
        seen = lines[: max(view.visible(axis).stop, int(firsts.max(initial=0)) + 1)]
        most, least = (join.reduceat(seen, firsts) for join in (np.maximum, np.minimum))
        top = lines.max(initial=0, where=np.isfinite(lines)) or 1.0
        depths = np.arange(EDGE - 3)
        image = np.zeros((size, depths.size, 4), np.uint8)
        for mask, colour in (
            (depths < np.nan_to_num(most / top, posinf=0)[:, None] * depths.size, "muted"),
            ((least == 0) & (2 * np.count_nonzero(lines) > lines.size), "warning"),
            (~np.isfinite(most), "nan"),
        ):
            image[mask] = rgba(getattr(theme, colour))
        image[..., 3] = np.where((image == rgba(theme.muted)).all(-1), 150, image[..., 3])
        if axis:
            image, corner = image.swapaxes(0, 1)[::-1], area.topLeft() - QPointF(0, EDGE - 1)
        else:
            corner = area.topRight() + QPointF(2, 0)
        painter.drawImage(corner, paint.image_of(np.ascontiguousarray(image)))


def draw_heads(
    painter: QPainter,
    area: QRectF,
    view: Viewport,
    plane: Plane,
    heads: Sequence[Division],
    theme: Theme,
) -> None:
    """A rule before each head, and its name where there is room. Fused parts have heavier ones."""
    metrics = painter.fontMetrics()
    for division in heads:
        sources = [plane.source_axes(direction) for direction in (0, 1)]
        lines = plane.sliced.picks[division.axis]
        if [division.axis] not in sources or lines.step != 1:
            continue
        axis = sources.index([division.axis])
        size = division.width * view.scale(axis)
        lead = division.role[0].upper() if heads[1:] else "head "
        for number, start in enumerate(division.starts):
            at = view.to_pixel(axis, start - lines.start)
            is_first = not number and bool(heads[1:])
            if not -size < at < view.size[axis] or (size < _CLOSEST_RULES and not is_first):
                continue
            corner = area.topLeft() + (QPointF(max(at, 0), 0) if axis else QPointF(0, max(at, 0)))
            end = QPointF(corner.x(), area.bottom()) if axis else QPointF(area.right(), corner.y())
            painter.setPen(QPen(theme.colour("text", 230 if is_first else 110), 1 + is_first))
            if at > 0:
                painter.drawLine(corner, end)
            name = f"{lead}{number}"
            box = QRectF(corner.x() + 2, corner.y() + 2, 0, metrics.height())
            if axis and size < metrics.horizontalAdvance(name) + 8:
                name = lead.strip() if is_first else str(number)
            box.setWidth(metrics.horizontalAdvance(name) + 4)
            if is_first or size >= (box.width() if axis else box.height()) + 3:
                painter.fillRect(box, theme.colour("base", 215))
                painter.setPen(theme.colour("text"))
                painter.drawText(box, paint.CENTRE, name)

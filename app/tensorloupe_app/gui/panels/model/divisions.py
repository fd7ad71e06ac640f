"""The views of layer by head, by expert and by channel."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QSpinBox

from tensorloupe.anatomy.divisions.division import By
from tensorloupe.report.view.division_maps import (
    NOT_FINITE,
    OF_ONE,
    OF_PAIR,
    PENDING,
    DivisionMaps,
    Panel,
)
from tensorloupe.report.view.scales import Measure, written
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe_app.gui.kit.theme import theme_of
from tensorloupe_app.gui.panels.model.view import ModelView, choice, offer
from tensorloupe_app.gui.plots.division_map import DivisionMap, Spot, Tile
from tensorloupe_app.gui.requests.model_views import Divide, LayOut, ShadeDivisions
from tensorloupe_app.gui.session.session import Session

_UNFETCHED = "This view needs every value. Fetch them with the button above."
_LEADERS = 3


class DivisionView(ModelView):
    def __init__(self, session: Session, by: By) -> None:
        self.map, self.group = DivisionMap(by), choice("The weights to show")
        self.heads = QSpinBox(maximum=4096, suffix=" heads")
        self.heads.setSpecialValueText("heads: not given")
        self.heads.setAccessibleName("The number of query heads")
        self.heads.lineEdit().setAccessibleName(self.heads.accessibleName())
        self.heads.setKeyboardTracking(False)
        super().__init__(session, f"{by.capitalize()}s", self.map, self.heads, self.group)
        self.by = by
        self.panels: Sequence[Panel] = ()
        self._measures = OF_PAIR if len(session.sources) == 2 else OF_ONE
        self._maps: DivisionMaps | None = None
        self._asked: str | None = None
        """The group that is measured, or is being."""
        offer(self.measure, (measure.title for measure in self._measures))
        self._planner, self._divider, self._shader = (session.channel(self) for _ in range(3))
        self._planner.answered.connect(self._take_maps)
        self._divider.answered.connect(self._take_panels)
        self._divider.failed.connect(self._fail)
        self._divider.cancelled.connect(self._note_cancel)
        self._shader.answered.connect(self._show)
        self.map.pointed.connect(self._describe)
        self.map.chosen.connect(self._choose)
        self.map.resized.connect(self._shade)
        self.group.currentIndexChanged.connect(self.refresh)
        self.heads.valueChanged.connect(session.surveyor.count_heads)
        session.surveyor.changed.connect(self._start_over)
        session.state_changed.connect(self._note_state)
        self._start_over()

    @property
    def applies(self) -> bool:
        survey = self.session.surveyor.survey
        return survey is not None and survey.applies(self.by)

    @property
    def _measure(self) -> Measure:
        return self._measures[self.measure.currentIndex()]

    def _start_over(self) -> None:
        for channel in (self._planner, self._divider, self._shader):
            channel.drop()
        self._maps, self._asked, self.panels = None, None, ()
        self.map.show_tiles(())
        self.group.hide()
        survey = self.session.surveyor.survey
        lacks = bool(survey and survey.lacks_heads and not survey.wholes.counts_heads)
        self.heads.setVisible(self.by == "head" and (lacks or bool(self.heads.value())))
        self.refresh()

    def _note_state(self) -> None:
        if self._asked is None:
            self.refresh()

    def refresh(self) -> None:
        session, survey = self.session, self.session.surveyor.survey
        if survey is None or not self.isVisible():
            return
        if not survey.plans[self.by]:
            asks = " Give the number of query heads in the box above." * (
                not survey.wholes.counts_heads or bool(self.heads.value())
            )
            self.say(survey.lacks_heads + asks)
        elif session.state in ("waiting", "stale") and not self.panels:
            self.say(session.obstacle or _UNFETCHED)
        elif self._maps is None:
            self._planner.send(LayOut(survey, self.by))
        elif (group := list(self._maps.groups)[self.group.currentIndex()]) != self._asked:
            self.say("")
            self._asked = group
            self._divider.send(Divide(survey.wholes, self._maps, group))
        self._shade()
        self._describe(self.map.spot)

    def _take_maps(self, maps: DivisionMaps) -> None:
        self._maps = maps
        offer(self.group, maps.groups)
        self.refresh()

    def _take_panels(self, panels: Sequence[Panel]) -> None:
        self.panels = panels
        self._shade()

    def _fail(self, error: Error) -> None:
        self.say(str(error), error=True)

    def _note_cancel(self) -> None:
        self._asked = ""
        self.say("This was cancelled. Click here to go on.")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.refresh()

    def _shade(self) -> None:
        if self.panels and self.isVisible():
            title = f"{self._measure.title} by layer and {self.by}, in {self._asked}"
            self.map.setProperty("title", title)
            room, theme = self.map.room, theme_of(self)
            self._shader.send(
                ShadeDivisions(self.panels, self.by, self._measure, self.range.ends, room, theme)
            )

    def _show(self, tiles: Sequence[Tile]) -> None:
        self.map.show_tiles(tiles)
        self._describe(self.map.spot)

    def _at(self, spot: Spot) -> tuple[Panel, int, int] | None:
        """None while the map still shows another group."""
        shapes = [tile.figures.shape for tile in self.map.tiles]
        is_current = shapes == [panel.states.shape for panel in self.panels]
        return (self.panels[spot.tile], spot.layer, spot.column) if is_current else None

    def _choose(self, spot: Spot) -> None:
        sheet, found = self.session.sheet, self._at(spot)
        if sheet and found and (located := found[0].located(*found[1:])):
            self.session.choose(sheet.row_of[located[0].label], key=located[1])

    def _describe(self, spot: Spot | None) -> None:
        if not self.isVisible():
            return
        if not (found := spot and self._at(spot)):
            self.told.emit("   ".join(self._summary()))
            return
        panel, layer, column = found
        located, state = panel.located(layer, column), panel.states[layer, column]
        value = float(panel.figures[self._measure.figure][layer, column])
        parts = (
            f"layer {panel.layers[layer]}, {panel.title}, {self.by} {column}",
            "" if math.isnan(value) else f"{self._measure.title} {text.exact(value)}",
            {PENDING: "not read yet" * bool(located), NOT_FINITE: "NaN or Inf"}.get(state, ""),
            located[0].label + (located[1] and f"[{located[1]}]") if located else "",
        )
        self.told.emit(" · ".join(filter(None, parts)))

    def _summary(self) -> Iterator[str]:
        """The marked cells, and the largest."""
        largest, survey = [], self.session.surveyor.survey
        for tile in self.map.tiles:
            for number, mark in enumerate(tile.legend.marks, 1):
                cells = np.argwhere(tile.marks == number)
                if len(cells) and mark.sign != "=":
                    at = f"layer {tile.layers[cells[0, 0]]}, {self.by} {cells[0, 1] * tile.step}"
                    more = f" and {len(cells) - 1:,} more" * (len(cells) > 1)
                    where = "near" if tile.step > 1 else "in"
                    yield f"{tile.title}: {mark.meaning} {where} {at}{more}."
            largest += [
                (tile.figures[at], tile.layers[at[0]], tile.title, at[1]) for at in tile.largest
            ]
        largest.sort(reverse=True)
        if told := "; ".join(
            f"layer {layer}, {role}, {self.by} {at} ({written(float(value), self._measure)})"
            for value, layer, role, at in largest[:_LEADERS]
        ):
            yield f"Largest: {told}."
        if survey and self.by == "head" and survey.plans["head"]:
            yield survey.lacks_heads

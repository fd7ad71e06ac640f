"""A trace along its order of execution: the size of its values, or their error."""

from PySide6.QtCore import QSignalBlocker

from tensorloupe_app.gui.panels.model.view import ModelView, choice, offer
from tensorloupe_app.gui.plots.course_plot import CoursePlot
from tensorloupe_app.gui.session.session import Session
from tensorloupe_app.gui.sheets.courses import Coursed

_HINT = "Click a point to look at its values."


class CourseView(ModelView):
    def __init__(self, session: Session) -> None:
        self.plot = CoursePlot()
        self.number, self.phase = choice("The pass"), choice("Forward or backward")
        super().__init__(session, "Along the run", self.plot, self.number, self.phase)
        self.measure.hide()
        self.range.hide()
        self._is_chosen = False
        """Whether the user has picked a pass. Until then it is the one that goes wrong."""
        self.plot.chosen.connect(session.choose)
        self.plot.pointed.connect(self._describe)
        for box in (self.number, self.phase):
            box.currentIndexChanged.connect(self._take_choice)
        session.sheet_changed.connect(self._take_sheet)
        session.figures_changed.connect(self.refresh)
        session.state_changed.connect(self.refresh)

    @property
    def applies(self) -> bool:
        return isinstance(self.session.sheet, Coursed)

    def _take_sheet(self) -> None:
        self._is_chosen = False
        self.plot.show_course(None)
        self.refresh()

    def _take_choice(self) -> None:
        self._is_chosen = True
        self.refresh()

    def refresh(self) -> None:
        sheet = self.session.sheet
        if not (isinstance(sheet, Coursed) and self.isVisible()):
            return
        passes = sheet.passes()
        numbers = sorted({number for number, _ in passes})
        offer(self.number, (f"pass {number:,}" for number in numbers))
        if not passes:
            offer(self.phase, ())
            is_busy = self.session.state == "scanning"
            self.say("Comparing the two runs…" if is_busy else "There are no values to draw.")
            return
        self.say("")
        with QSignalBlocker(self.number), QSignalBlocker(self.phase):
            if not self._is_chosen:
                self.number.setCurrentIndex(numbers.index(passes[0][0]))
            number = numbers[self.number.currentIndex()]
            phases = sorted((phase for n, phase in passes if n == number), reverse=True)
            offer(self.phase, phases)
            if not self._is_chosen:
                self.phase.setCurrentIndex(phases.index(passes[0][1]))
        course = sheet.course(number, phases[self.phase.currentIndex()])
        title = f"{course.measure.title.capitalize()} along {course.phase} pass {number:,}"
        self.plot.setProperty("title", title)
        self.plot.show_course(course)
        self._describe(self.plot.spot)

    def _describe(self, spot: tuple[int] | None) -> None:
        sheet, course = self.session.sheet, self.plot.course
        if spot and course and isinstance(sheet, Coursed):
            self.told.emit(sheet.describe(int(course.rows[spot])))
        else:
            self.told.emit(_HINT)

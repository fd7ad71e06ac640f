"""A program to follow, in the tests' own process, and what its pages show."""

import numpy as np

from tensorloupe import Inspector
from tests.app.gui.driving import canvas_of, normal

NAMES = ("embed.weight", *(f"h.{n}.{role}.weight" for n in range(8) for role in "qv"))
WEIGHT = "h.1.q.weight"


def weight(name, step):
    return normal(60, 50, seed=NAMES.index(name)) + np.float32(step / 100) * normal(60, 50)


def gradient(name, step):
    return normal(60, 50, seed=step) / np.float32(2 ** NAMES.index(name))


def norm(*arrays):
    return np.linalg.norm(np.concatenate(arrays).astype(np.float64))


class Program:
    """It inspects its tensors itself, as one without torch does."""

    def __init__(self, name, record=None, first=0):
        self.inspector, self.steps = Inspector().start(name=name, record=record), first
        self.source = f"live:{self.inspector.name}"
        self.step(3)

    def step(self, times=1, spoil=False):
        for _ in range(times):
            inspector, output = self.inspector, normal(4, 60, seed=self.steps)
            output[2, 7] = np.nan if spoil else output[2, 7]
            made = inspector.inspect_tensor(output, "activations/h.1.q")
            for name in NAMES:
                id = inspector.inspect_tensor(weight(name, self.steps), name)
                inspector.inspect_gradients(id, gradient(name, self.steps))
                if name == WEIGHT:
                    inspector.track_dependency(id, made, "matmul", 0.5)
                    inspector.record_lifecycle_event(id, "modified")
            self.steps += 1
        return self.steps - 1


def latest(page):
    return page.session.cursor.timeline.steps[-1].number


def picture_of(page):
    painting = canvas_of(page).painting
    return painting.panes[-1].picture.high if painting else None


def shows(page, values):
    return np.array_equal(picture_of(page), values)


def beats(user, count=3):
    """Waits until the page has heard from its process so many times."""
    heard = []
    connection = user.workspace.page.session.steps.pulse.changed.connect(lambda: heard.append(1))
    user.until(lambda: len(heard) >= count)
    user.workspace.page.session.steps.pulse.disconnect(connection)
    user.settle()

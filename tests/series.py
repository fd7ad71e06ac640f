"""Made-up series of a training run, for recordings and their histories."""

import numpy as np

from tensorloupe import InspectorConfig
from tensorloupe.api.feeds import feed_of
from tensorloupe.engine.job import Job
from tensorloupe.live.inspector.store import Store
from tensorloupe.live.process.trouble import Trouble
from tensorloupe.live.recording.writer import Recorder
from tensorloupe.live.rows.batch import Batch
from tensorloupe.live.rows.series import blank_rows
from tensorloupe.tensor.findings import Facts, stated

NAMES = ("w", "gradients/w", "activations/m")
ROLES = ("weight", "gradient", "activation")


def healthy(steps, series=3):
    """[step, series] rows of 100 values each. The mean tells the step."""
    steps = np.asarray(steps)
    rows = blank_rows(len(steps) * series, 0).reshape(len(steps), series)
    rows["step"], rows["series"] = steps[:, None], np.arange(series)
    rows["count"] = rows["finite_count"] = 100
    rows["mean"] = steps[:, None] * 1e-9
    rows["rel_change"][:, 0] = 1e-3
    noise = np.random.default_rng(int(steps[0])).lognormal(0, 0.5, rows.shape)
    noise[:, 0] = 1
    return sized(rows, 0.1 * noise)


def sized(rows, std):
    rows["std"], rows["l2_norm"], rows["min"], rows["max"] = std, 10 * std, -3 * std, 3 * std
    return rows


def alert_of(kind, severity, name, step, *headline, detail="."):
    """Integers in the headline are steps."""
    return stated(kind, severity, (name,), Facts(headline, (detail,), starts_with_name=True), step)


def batch_of(rows, alerts=()):
    return Batch(NAMES, ROLES, rows.ravel(), tuple(alerts))


class Session:
    """One start of a job that records."""

    def __init__(self, path, rank=0):
        self.store, self.trouble = Store(InspectorConfig()), Trouble()
        self.recorder = Recorder(self.store, path, self.trouble, rank)

    def add(self, rows, *alerts, names=NAMES):
        for step in rows:
            self.store.append(names, step, ROLES)
        for alert in alerts:
            self.store.alert(alert)
        return self

    def close(self):
        self.recorder.close()
        return self


def record(path, steps, *alerts):
    return Session(path).add(healthy(steps), *alerts).close()


def read(path, *filters):
    return feed_of([str(path)], filters).measure(Job())


def numbers(history):
    return [step.number for step in history.steps]


def told(history):
    return [(finding.kind, finding.step, *finding.tensors) for finding in history.findings]

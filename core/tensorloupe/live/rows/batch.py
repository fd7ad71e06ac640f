"""A stretch of a run's rows and alerts, as it goes to a viewer or into a recording."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tensorloupe.anatomy.names.regimes import REGIMES, Regime
from tensorloupe.live.rows.alerts import alert_fields, as_alert, fact_fields
from tensorloupe.live.rows.series import ROW
from tensorloupe.tensor.dtypes import Array
from tensorloupe.tensor.findings import Finding

Cursor: TypeAlias = tuple[int, int]
"""How many rows and alerts have been passed."""
START: Cursor = (0, 0)


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    names: tuple[str, ...]
    regimes: tuple[Regime, ...]
    rows: Array
    """Of `ROW`, whose `series` is a place in `names`."""
    alerts: tuple[Finding, ...] = ()
    cursor: Cursor = START
    """To ask with next."""
    more: bool = False

    def encoded(self) -> tuple[dict[str, Any], bytes]:
        """As JSON and a raw buffer."""
        fields = {
            "names": list(self.names),
            "roles": list(self.regimes),
            "alerts": [alert_fields(alert) for alert in self.alerts],
            "facts": [fact_fields(alert) for alert in self.alerts],
            "cursor": list(self.cursor),
            "more": self.more,
        }
        return fields, self.rows.tobytes()

    @staticmethod
    def decoded(fields: Mapping[str, Any], data: bytes) -> "Batch":
        """Raises `LookupError`, `TypeError`, `ValueError` or `OverflowError`."""
        names, regimes = tuple(map(str, fields["names"])), tuple(map(as_regime, fields["roles"]))
        rows = np.frombuffer(data, ROW)
        facts = fields.get("facts", [None] * len(fields["alerts"]))  # Earlier releases send none.
        alerts = tuple(as_alert(*each) for each in zip(fields["alerts"], facts, strict=True))
        passed_rows, passed_alerts = map(int, fields["cursor"])
        is_named = (rows["series"] >= 0) & (rows["series"] < len(names))
        if len(names) != len(regimes) or not is_named.all():
            raise ValueError("it has rows without a name")
        return Batch(names, regimes, rows, alerts, (passed_rows, passed_alerts), fields["more"])


def as_regime(regime: object) -> Regime:
    return next((known for known in REGIMES if known == regime), "other")

"""What the anatomy says of a sheet. It is worked out on the worker, after the sheet is shown."""

from typing import NamedTuple

from tensorloupe.anatomy.adapters.updates import Updates, base_of
from tensorloupe.anatomy.divisions.division import By, Division
from tensorloupe.anatomy.model import Model
from tensorloupe.engine.job import Job
from tensorloupe.report.view.architecture import architecture_of
from tensorloupe.report.view.wholes import Plan, Wholes
from tensorloupe_app.gui.sheets.compare import CompareSheet
from tensorloupe_app.gui.sheets.sheet import Sheet, Side

_VIEWS: tuple[By, ...] = ("head", "expert", "channel")


class Ruling(NamedTuple):
    """What a matrix's picture says about its axes."""

    titles: tuple[str, ...] = ()
    heads: tuple[Division, ...] = ()


class Survey:
    def __init__(self, sheet: Sheet, heads: int, job: Job) -> None:
        """`heads` is their number, if the user gave it."""
        first = sheet.snapshots[0]
        is_pair = isinstance(sheet, CompareSheet)
        self.models = sheet.pairing.models if isinstance(sheet, CompareSheet) else (Model(first),)
        self.wholes = (
            Wholes.of_pairing(sheet.pairing, heads, job)
            if isinstance(sheet, CompareSheet)
            else Wholes.of_weights(first, first, heads, job)
        )
        self.plans: dict[By, Plan] = {}
        for by in _VIEWS:
            job.wait_turn()
            self.plans[by] = self.wholes.plan(by)
        self.lacks_heads = self.wholes.left_out("head") if self.wholes.attention else ""
        self._heads = {
            n: found for whole, found in self.plans["head"] for n in (whole.name, whole.label)
        }
        job.wait_turn()
        self.adapters = [model.is_adapter for model in self.models]
        self.architecture = architecture_of(self.models[is_pair and self.adapters[0]], job)
        is_adapter = self.adapters == [True]
        self.base = base_of(first) if is_adapter else ""
        self._updates = Updates(first) if is_adapter else None
        self.has_codes = not is_pair and (
            any(entry.decoded_from for entry in first.entries.values())
            or any(weight.made_by for weight in self.models[0].quantized.values())
        )

    def applies(self, by: By) -> bool:
        return bool(self.plans[by] or (by == "head" and self.lacks_heads))

    def ruling(self, name: str, shape: tuple[int, ...]) -> Ruling:
        model = self.models[0]
        axes = model.axes(name) if name in model.snapshot.entries else ()
        lengths = zip(axes, shape, strict=False)
        fits = len(axes) == len(shape) and all(axis.length in (0, n) for axis, n in lengths)
        return Ruling(tuple(map(str, axes)) if fits else (), self._heads.get(name, ()))

    def update_of(self, name: str) -> tuple[Side, ...]:
        """What stands beside a factor of an adapter."""
        found = self._updates and self._updates.product(name)
        return (Side(*found, stands_apart=True),) if found else ()

"""What an action may need in order to be enabled, and which of that a page gives."""

from typing import Literal

from tensorloupe_app.gui.pages.live import LivePage, RefreshingPage
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.pages.run import RunPage

Need = Literal[
    "nothing", "page", "sheet", "values", "tensor", "zoom", "comparison", "tokens",
    "waiting", "withheld",
    "run", "checkpoints", "series", "process", "following", "kept",
]  # fmt: skip


def needs_met(page: Page | None, *, has_kept: bool) -> set[Need]:
    sheet = page.session.sheet if page else None
    needs: dict[Need, object] = {
        "nothing": True,
        "page": page,
        "sheet": sheet,
        "tensor": page and page.shows_tensor,
        "zoom": page and (page.session.row is not None or isinstance(page, RunPage)),
        "run": sheet and isinstance(page, RunPage),
        "checkpoints": sheet and isinstance(page, RunPage) and not isinstance(page, LivePage),
        "values": sheet and not (isinstance(page, LivePage) and page.live.is_recording),
        "series": sheet and isinstance(page, LivePage),
        "process": sheet and isinstance(page, LivePage) and not page.live.is_recording,
        "following": sheet and isinstance(page, LivePage | RefreshingPage),
        "kept": has_kept,
        "comparison": sheet and page and page.is_comparison,
        "waiting": page and page.session.state == "waiting",
        "withheld": page and page.session.withheld_of_choice,
        "tokens": sheet and sheet.embedding is not None,
    }
    return {need for need, met in needs.items() if met}

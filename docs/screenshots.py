"""Makes the manual's pictures from public models. Run it with `make screenshots`."""

import os
from pathlib import Path

from huggingface_hub import snapshot_download

from tensorloupe_app.demo import run_folder
from tensorloupe_app.demo_live import trainer
from tensorloupe_app.gui.kit.theme import Scheme
from tensorloupe_app.gui.pages.live import LivePage
from tensorloupe_app.gui.pages.page import Page
from tensorloupe_app.gui.settings import Settings
from tensorloupe_app.gui.shell.application import application, wait
from tensorloupe_app.gui.shell.pictures import save_picture
from tensorloupe_app.gui.shell.window import Window

IMAGES = Path(__file__).with_name("images")


def show(window: Window, scheme: Scheme, *models: str, select: str | None = None) -> Page:
    while window.workspace.pages:
        window.workspace.close_page(0)
    window.workspace.set_scheme(scheme)
    wanted = ["model.safetensors", "config.json", "tokenizer.json"]
    page = window.workspace.open(
        [snapshot_download(m, allow_patterns=wanted) for m in models], select
    )
    wait(window, until_settled=True)
    return page


def save(window: Window, name: str) -> None:
    wait(window, until_settled=True)
    save_picture(window, IMAGES / f"{name}.png", (), scale=1)


def main() -> None:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    IMAGES.mkdir(exist_ok=True)
    application()
    window = Window(Settings(None))
    window.resize(1400, 820)
    window.show()

    bert = "distilbert/distilbert-base-uncased"
    most_changed = "distilbert.transformer.layer.0.attention.v_lin.weight"
    show(window, "light", bert, f"{bert}-finetuned-sst-2-english", select=most_changed)
    save(window, "compare")

    page = show(window, "light", "openai-community/gpt2")
    save(window, "model")
    page.session.choose(page.session.sheet.row_of["wte.weight"], (4000, 447))
    save(window, "values")

    show(window, "dark", "timm/resnet18.a1_in1k", select="conv1.weight")
    save(window, "kernels")

    smol = "HuggingFaceTB/SmolLM2-135M"
    page = show(window, "dark", smol, f"{smol}-Instruct")
    page.show_tokens()
    save(window, "tokens")

    with run_folder() as run:
        window.workspace.close_page(0)
        window.workspace.set_scheme("light")
        window.workspace.open([run])
        save(window, "history")

    with trainer() as (source, _, _):
        window.workspace.close_page(0)
        window.workspace.set_scheme("dark")
        page = window.workspace.open([source])
        assert isinstance(page, LivePage)
        page.lists.setCurrentWidget(page.flow)
        while not (page.alert.finding and page.alert.finding.severity == "critical"):
            page.session.check_files()
            wait(window, until_settled=True)
        save(window, "live")
    window.close()


main()

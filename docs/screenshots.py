"""Makes the manual's pictures from public models. Run it with `make screenshots`.

`python -m docs.screenshots tutorial` makes one set of them.
"""

import os
import re
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

import tensorloupe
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


def download(model: str) -> str:
    return snapshot_download(
        model, allow_patterns=["model.safetensors", "*config.json", "tokenizer.json"]
    )


def show(window: Window, scheme: Scheme, *sources: str, select: str | None = None) -> Page:
    while window.workspace.pages:
        window.workspace.close_page(0)
    window.workspace.set_scheme(scheme)
    page = window.workspace.open(sources, select)
    wait(window, until_settled=True)
    return page


def save(window: Window, name: str) -> None:
    wait(window, until_settled=True)
    save_picture(window, IMAGES / f"{name}.png", (), scale=1)


def tutorial(window: Window) -> None:
    """Follows the tutorial, with its names for the folders and its own faulty script."""
    smol = "HuggingFaceTB/SmolLM2-135M"
    folders = {"base": smol, "tuned": f"{smol}-Instruct", "distilgpt2": "distilbert/distilgpt2"}
    page = IMAGES.with_name("tutorial.md").read_text("utf-8")
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with TemporaryDirectory() as folder, chdir(folder):
        for name, model in folders.items():
            Path(name).symlink_to(download(model))
        exec(script, {})

        show(window, "light", "base")
        save(window, "tutorial-browse")
        show(window, "light", "base", "tuned")
        save(window, "tutorial-compare")
        show(window, "light", "distilgpt2", "port.safetensors")
        save(window, "tutorial-mistake")
        window.workspace.close_page(0)


def models(window: Window) -> None:
    bert = "distilbert/distilbert-base-uncased"
    pair = download(bert), download(f"{bert}-finetuned-sst-2-english")
    show(window, "light", *pair, select="distilbert.transformer.layer.0.attention.v_lin.weight")
    save(window, "compare")

    page = show(window, "light", download("openai-community/gpt2"))
    page.overview.show_view("Channels")
    save(window, "model")
    page.session.choose(page.session.sheet.row_of["wte.weight"], (4000, 447))
    save(window, "values")

    show(window, "dark", download("timm/resnet18.a1_in1k"), select="conv1.weight")
    save(window, "kernels")

    smol = "HuggingFaceTB/SmolLM2-135M"
    show(window, "dark", download(smol), download(f"{smol}-Instruct")).show_tokens()
    save(window, "tokens")
    show(window, "light", download(smol), download(f"{smol}-Instruct")).overview.show_view("Heads")
    save(window, "heads")
    window.workspace.close_page(0)
    save(window, "start")


def traces(window: Window) -> None:
    """SmolLM2 against itself in bfloat16, with one layer that rotates the wrong way."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def rotate_back(module, args, kwargs):
        cos, sin = kwargs["position_embeddings"]
        return args, kwargs | {"position_embeddings": (cos, -sin)}

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = "The capital of France is Paris. The capital of Japan is Tokyo, and that of Italy is"
    tokens = tokenizer(prompt, return_tensors="pt")
    with TemporaryDirectory() as folder, chdir(folder), torch.no_grad():
        with tensorloupe.trace(model, "reference.trace", tokenizer=tokenizer):
            model(**tokens)
        attention = model.bfloat16().model.layers[11].self_attn
        attention.register_forward_pre_hook(rotate_back, with_kwargs=True)
        with tensorloupe.trace(model, "port.trace", tokenizer=tokenizer):
            model(**tokens)
        show(window, "light", "reference.trace", "port.trace")
        save(window, "divergence")
        window.workspace.close_page(0)


def surveys(window: Window) -> None:
    """The small merges that mergekit made for the tests."""
    names = "base", "a", "b", "linear", "slerp", "ties"
    with chdir(IMAGES.parents[1] / "tests" / "fixtures" / "mergekit"):
        show(window, "light", *(f"{name}.safetensors" for name in names))
        save(window, "survey")
        window.workspace.close_page(0)


def runs(window: Window) -> None:
    with run_folder() as run:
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
        window.workspace.close_page(0)


def main(wanted: list[str]) -> None:
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    IMAGES.mkdir(exist_ok=True)
    application()
    window = Window(Settings(None))
    window.resize(1400, 820)
    window.show()
    sets = {make.__name__: make for make in (tutorial, models, traces, surveys, runs)}
    for name in wanted or sets:
        sets[name](window)
    window.close()


main(sys.argv[1:])

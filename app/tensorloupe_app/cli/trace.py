"""`tensorloupe trace`."""

from functools import partial

import click

from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tracing.runtimes.launch import run_model
from tensorloupe.tracing.runtimes.order import DTYPES, Order
from tensorloupe_app.cli import options, streams
from tensorloupe_app.cli.progress import with_progress


@click.command("trace")
@click.argument("model")
@click.option("-o", "--output", "out", required=True, metavar="OUT", help="The trace to write.")
@click.option("--prompt", metavar="TEXT", help="Run it on this text, with no chat template.")
@click.option("--like", metavar="TRACE", help="Run it on the inputs that this trace recorded.")
@click.option(
    "--dtype",
    type=click.Choice(DTYPES),
    help="The type in which transformers computes. Default: float32.",
)
def command(model: str, out: str, prompt: str | None, like: str | None, dtype: str | None) -> int:
    """Run MODEL on the CPU, and record what each layer is given and answers.

    MODEL is a transformers folder, an ONNX file or a GGUF file. Code that comes with it is never
    run. Compare two traces with `tensorloupe diff`.
    """
    if (prompt is None) == (like is None):
        raise click.UsageError("Give either --prompt or --like", click.get_current_context())
    source = Source.of(model)
    if source.kind != "path" or source.prefix:
        raise Error(f"{source.place} cannot be run: that takes a whole model on this machine.")
    order = Order(str(source.path), str(options.local(out)), prompt, like, dtype)
    notes = with_progress("Running", partial(run_model, order), tidy=True)
    page = streams.page()
    sentences = (*notes, f"Wrote the trace of {model} to {out}.")
    streams.write_lines([line for sentence in sentences for line in page.paragraph(sentence)])
    return 0

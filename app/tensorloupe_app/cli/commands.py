"""Choosing the command that a line asks for, and wording what goes wrong with it."""

import os
import re
import shutil
from importlib import import_module

import click

from tensorloupe import __version__
from tensorloupe.storage.urls import scrubbed
from tensorloupe.system.errors import Error, cause_of

# The summaries stand here so that `--help` imports no command.
_COMMANDS = {
    "ls": "The tree of layers, with types, shapes and sizes",
    "stats": "Exact statistics of every tensor, and the findings",
    "check": "The findings alone; exits 1 on a critical one",
    "show": "One tensor, or a slice of it",
    "diff": "Compare two sources; exits 1 if they differ",
    "survey": "How several models relate: fine-tunes, merges, quantizations",
    "trace": "Run a model, and record its layers' values for diff",
    "history": "A run over its steps: what froze, exploded or turned NaN, and when",
    "export": "Write tensors to .safetensors, .npy, .npz, .h5 or .csv",
    "attach": "Open the window on a running process, or list those found",
    "cache": "Show the cache of results, or clear it",
    "demo": "Train a small network, and open the history of its run",
    "desktop": "Let a double click open checkpoints, on a Linux desktop",
}
_HELP_FLAGS = ["-h", "--help"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage(ctx.command_path, "[A [B]] [--select NAME] [--screenshot F.png]")
        formatter.write_usage(ctx.command_path, "COMMAND [ARGS]...", prefix="   or: ")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_Commands)
@click.version_option(__version__, message="%(prog)s %(version)s")
def tensorloupe() -> None:
    """Open model checkpoints, browse their tensors by layer, and compare two of them.

    Without a command, the window opens: empty, browsing A, comparing A with B, surveying three or
    more models, or on the history of a run's folder. --select chooses a tensor in it, and
    --screenshot saves its picture and quits.

    A source is a file, a checkpoint folder, a shard index, a URL (hf://owner/model, https://,
    s3://, ssh://host/path), BASE+ADAPTER for the two merged, ollama:NAME for a model that Ollama
    has pulled, or live:NAME for a watched process. SOURCE::PREFIX takes one subtree.

    Exit status: 0 all is well, 1 a difference or a critical finding, 2 trouble.
    """


def dispatch(arguments: list[str], kept: list[object]) -> int:
    """Run a command line and give its exit status, or raise its trouble."""
    command: click.Command = tensorloupe
    if arguments == ["serve-ssh"]:
        command, arguments = _load("serve_ssh"), []
    elif not arguments or arguments[0] not in _COMMANDS:
        if asked := [flag for flag in arguments if flag in (*_HELP_FLAGS, "--version")]:
            arguments = asked
        else:
            _refuse_mistyped_command(arguments)
            command = _load("window")
    width = min(shutil.get_terminal_size().columns, 80) - 2  # click's own is never below 50.
    try:
        with command.make_context(
            "tensorloupe",
            arguments,
            obj=kept,
            help_option_names=_HELP_FLAGS,
            terminal_width=max(width, 30),
        ) as context:
            code: int = command.invoke(context)
            return code
    except click.exceptions.Exit as done:
        return done.exit_code


def _load(name: str) -> click.Command:
    command: click.Command = import_module(f"tensorloupe_app.cli.{name}").command
    return command


def _refuse_mistyped_command(arguments: list[str]) -> None:
    """A bare word that names nothing on disk is more likely a command than a lost file."""
    word = arguments[0] if arguments else ""
    if not re.fullmatch("[A-Za-z]+", word) or os.path.lexists(word):
        return
    from difflib import get_close_matches

    if near := get_close_matches(word.lower(), _COMMANDS, 1):
        raise Error(
            f"{word!r} is not a command, and no such path exists. Did you mean {near[0]!r}?"
        )
    if not any(argument.startswith("--screenshot") for argument in arguments):
        raise Error(
            f"{word!r} is not a command ({', '.join(_COMMANDS)}), and no such path exists. "
            "See 'tensorloupe --help'."
        )


def sentence(error: Exception) -> str:
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, click.UsageError):
        message = scrubbed(error.format_message())
        stop = "" if message.endswith((".", "?", "?)")) else "."
        if isinstance(error, click.NoSuchOption) and not error.option_name.startswith("--"):
            stop += " Flags have two dashes. Put -- before a path or a name that begins with one."
        command = error.ctx.command_path if error.ctx else "tensorloupe"
        return f"{message}{stop} See '{command} --help'."
    if isinstance(error, MemoryError):
        return "There is not enough memory to go on."
    if isinstance(error, OSError):
        what = f" {error.filename}" if error.filename else ""
        return f"The system refused{what}: {cause_of(error)}."
    return f"Stopped by a fault in this program, {type(error).__name__}: {scrubbed(str(error))}"

"""What ssh starts on the far side. It is for no person to run, and no promise."""

import click

from tensorloupe.api.far_side import serve


@click.command("serve-ssh")
def command() -> int:
    serve()

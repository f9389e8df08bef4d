"""What the commands share: their common options, and how they end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from fedrobust.core.runtime.errors import InputError, RunError
from fedrobust.core.runtime.shadowing import require_our_packages

ManifestPath = Annotated[Path, typer.Argument(help="A YAML file, or a shipped manifest's name.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=YAML", help="Replace the value at a dotted key."),
]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]


@contextmanager
def exit_status() -> Iterator[None]:
    """A scheduler's SIGTERM counts as Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        require_our_packages()
        yield
    except (InputError, RunError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        typer.echo("interrupted; the same command resumes from the last checkpoint", err=True)
        raise typer.Exit(130) from None


def overrides_from(assignments: list[str] | None) -> dict[str, Any]:
    from fedrobust.manifest.loading import read_override

    overrides: dict[str, Any] = {}
    for key, value in map(read_override, assignments or []):
        overrides.pop(key, None)  # A key given again takes effect at its later place.
        overrides[key] = value
    return overrides

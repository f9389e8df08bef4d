"""The commands that run a manifest across machines."""

import typer

app = typer.Typer()

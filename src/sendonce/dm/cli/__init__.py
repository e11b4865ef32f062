"""The `dm` command."""

from sendonce.cli import run


def main() -> None:
    run("sendonce.dm.cli.program")

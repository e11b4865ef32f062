"""The `sendonce` command. `dm` shares its output, errors, inputs and relay commands."""

import gc
import io
import sys
from importlib import import_module


def main() -> None:
    run("sendonce.cli.program")


def run(module: str) -> None:
    # Importing makes no garbage. Looking for some, then and at exit, is a tenth of a `send`.
    gc.disable()
    program = import_module(module).program
    gc.freeze()
    gc.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a message's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    program()

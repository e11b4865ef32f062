"""The `sendonce` command. `dm` shares its output, errors, inputs and relay commands."""


def main() -> None:
    from sendonce.cli.program import program

    program()

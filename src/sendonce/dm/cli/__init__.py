"""The `dm` command."""


def main() -> None:
    from sendonce.dm.cli.program import program

    program()

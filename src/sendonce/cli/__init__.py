"""The `sendonce` command."""

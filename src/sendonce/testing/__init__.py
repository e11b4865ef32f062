"""Help for testing programs that use sendonce."""

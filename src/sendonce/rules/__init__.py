"""What an item is and how it may change. Pure: no I/O, clock or randomness."""

"""What goes over the wire, shared by both halves. Pure: no I/O, clock or randomness."""

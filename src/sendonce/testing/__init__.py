"""Help for testing programs that use sendonce. `sendonce.testing.contract` needs pytest."""

from sendonce.testing.clock import FakeClock
from sendonce.testing.link import FaultyLink

__all__ = ["FakeClock", "FaultyLink"]

"""Help for testing programs that use sendonce. `sendonce.testing.contract` needs pytest."""

import sys

from sendonce.testing.clock import FakeClock
from sendonce.testing.link import FaultyLink

__all__ = ["FakeClock", "FaultyLink"]

if "pytest" in sys.modules:  # So that a failed assertion of the contract shows its values.
    sys.modules["pytest"].register_assert_rewrite("sendonce.testing.contract")

"""The judge's own account of one item."""

import math
from dataclasses import dataclass, field

ASKING = ("stuck", "needs_confirmation")


@dataclass(eq=False)
class Story:
    # What was written.
    content: dict
    owner: str | None
    lane: str | None
    written_at: float
    to: str | None
    origin: str  # Empty unless its kind is a whole URL.
    path: str
    method: str = "POST"
    key: str = ""
    key_given: bool = False
    is_held: bool = False
    ask_after: float = math.inf

    # What truly happened to it.
    leases: int = 0
    requests: int = 0
    copies: int = 0
    copies_allowed: int = 1
    grounds: set = field(default_factory=set)  # For the reasons that it may show.
    is_approved: bool = False
    is_removed: bool = False

    # What the writer was told.
    said_never_to_arrive: bool = False
    said_to_be_sent: bool = False
    has_asked: bool = False

    @property
    def number(self):
        return self.content["n"]

    @property
    def payload(self):
        return None if self.method == "DELETE" else self.content

    @property
    def kind(self):
        return f"{self.method} {self.origin}{self.path}"

    @property
    def destination(self):
        return self.to, self.origin

    @property
    def group(self):
        return self.destination, self.owner

    def shares_lane(self, other):
        return self.lane is not None and (self.owner, self.lane) == (other.owner, other.lane)

    def precedes(self, other):
        return self.shares_lane(other) and self.number < other.number

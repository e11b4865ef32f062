"""The judge's own account of one item."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from sendonce import Ref

ASKING = ("stuck", "needs_confirmation")
ENDED = ("sent", "dropped")
ROUNDING = 1e-3


class Need(NamedTuple):
    """Stands where a `Ref` was written."""

    story: "Story"
    name: str  # "id", or a name that no answer has.

    @property
    def values(self):
        return self.story.server_ids if self.name == "id" else []


@dataclass(eq=False, repr=False)
class Story:
    # What was written.
    content: dict  # An edit puts another in its place.
    owner: str | None
    lane: str | None
    written_at: float
    to: str | None
    origin: str  # Empty unless its kind is a whole URL.
    path: str
    method: str = "POST"
    param: str | Need | None = None  # For the `{id}` in its path.
    is_json: bool = True  # Neither a file nor a form, and it has a body.
    key: str = ""
    key_given: bool = False
    is_held: bool = False
    ask_after: float = math.inf
    not_before: float = -math.inf
    expire_after: float = math.inf
    replaces: str | None = None
    meta: dict | None = None

    # What truly happened to it.
    leases: int = 0
    requests: int = 0
    copies: int = 0
    copies_allowed: int = 1
    arrived_as: list = field(default_factory=list)  # The content of each copy.
    server_ids: list = field(default_factory=list)
    grounds: set = field(default_factory=set)  # For the reasons that it may show.
    mates: set = field(default_factory=set)  # All that were leased in a bundle with it, itself too.
    revision: int = 0  # Goes up whenever its request may rightly change.
    is_approved: bool = False
    is_removed: bool = False
    is_withdrawing: bool = False

    # What the writer was told.
    said_never_to_arrive: bool = False
    said_to_be_sent: bool = False
    dropped_as: str | None = None
    has_asked: bool = False

    @property
    def number(self):
        return self.content["n"]

    @property
    def kind(self):
        return f"{self.method} {self.origin}{self.path}"

    @property
    def destination(self):
        return self.to, self.origin

    @property
    def group(self):
        return self.destination, self.owner

    @property
    def ages_from(self):
        return max(self.written_at, self.not_before)

    @property
    def expires_at(self):
        return self.ages_from + self.expire_after

    @property
    def needs(self):
        return [each for each in (self.param, *self.content.values()) if isinstance(each, Need)]

    @property
    def is_given_up(self):
        return self.is_removed or self.dropped_as is not None

    @property
    def with_mates(self):
        return sorted({self, *self.mates}, key=lambda story: story.number)

    @property
    def true_paths(self):
        values = self.param.values if isinstance(self.param, Need) else [self.param or ""]
        return [self.path.format(id=quote(value, safe="")) for value in values]

    def shares_lane(self, other):
        return self.lane is not None and (self.owner, self.lane) == (other.owner, other.lane)

    def precedes(self, other):
        return self.shares_lane(other) and self.number < other.number


def as_written(value):
    """A content or one of its values, with a `Ref` for each `Need`."""
    if isinstance(value, dict):
        return {name: as_written(each) for name, each in value.items()}
    return Ref(value.story.key, value.name) if isinstance(value, Need) else value


def matches(content, found):
    """Whether `found` is this content, with a true value or still a `Ref` for each `Need`."""

    def fits(value, other):
        if isinstance(value, Need):
            return isinstance(other, Ref) or other in value.values
        return value == other

    is_alike = isinstance(found, dict) and content.keys() == found.keys()
    return is_alike and all(fits(content[name], found[name]) for name in content)

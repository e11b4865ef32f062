"""Links that open the messaging app with a text filled in. The sending is the person's."""

import re
from collections.abc import Iterable
from typing import Literal, get_args
from urllib.parse import quote

from sendonce import InvalidInputError

Platform = Literal["ios", "android", "other"]

# Address books also use typographic dashes, and wrap a number in invisible direction marks.
_SEPARATORS = re.compile(r"[\s.()\[\]\-\u2010-\u2015\u200e\u200f\u202a-\u202e]")
_NUMBER = re.compile(r"\+?[0-9]+")


def sms_link(to: str | Iterable[str], body: str, platform: Platform = "other") -> str:
    """`to` is one phone number or several."""
    if platform not in get_args(Platform):
        raise InvalidInputError(f'platform must be "ios", "android" or "other"; got {platform!r}.')
    given = to if isinstance(to, Iterable) and not isinstance(to, str) else [to]
    numbers = list(dict.fromkeys(map(_checked_number, given)))
    if not numbers:
        raise InvalidInputError("An SMS needs at least one phone number.")
    try:
        text = quote(str.encode(body), safe="")
    except (TypeError, UnicodeEncodeError):
        raise InvalidInputError("The body of an SMS must be text.") from None
    if platform == "ios" and len(numbers) > 1:
        return f"sms://open?addresses={quote(','.join(numbers), safe=',')}&body={text}"
    return f"sms:{','.join(numbers)}?body={text}"


def _checked_number(given: object) -> str:
    number = _SEPARATORS.sub("", given) if isinstance(given, str) else ""
    if not _NUMBER.fullmatch(number):
        raise InvalidInputError(
            f"{given!r:.60} is not a phone number. Write one number, in digits, as in +1 555 0100."
        )
    return number

"""Deadlines and opening times, as people type and read them."""

import re
from datetime import UTC, datetime

from kernelcup.errors import UsageError

# Narrower than fromisoformat, which reads `18.30` as 18:00:00.3 and `2031-02-01+02:00` as 02:00.
_TYPED = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)"
    r"(?:(?:T| +)(?P<time>\d?\d:\d\d(?::\d\d)?) *(?:Z|UTC|(?P<offset>[+-]\d\d(?::?\d\d)?))?)?",
    re.ASCII | re.IGNORECASE,
)


def parse_moment(typed: object, where: str) -> datetime:
    if not (found := _TYPED.fullmatch(str(typed).strip())):
        raise UsageError(
            f"{where} must be YYYY-MM-DD or YYYY-MM-DD H:MM, in UTC unless the time is followed by"
            f" an offset such as +02:00; it is {str(typed)[:40]!r}"
        )
    hour, _, rest = (found["time"] or "0:00").partition(":")
    try:
        text = f"{found['day']}T{hour:0>2}:{rest}{found['offset'] or 'Z'}"
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{where} must be a real date and time: {error}") from None


def has_passed(moment: datetime | None) -> bool:
    return moment is not None and datetime.now(UTC) >= moment


def in_words(moment: datetime) -> str:
    return f"{moment:%F %R} UTC"

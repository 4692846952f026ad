"""Which names and units mean a time."""

import re

_SPELLINGS = {
    1e-9: "ns nsec nanos nanosecond",
    1e-6: "us µs μs usec µsec micros microsec microsecond",
    1e-3: "ms msec millis millisec millisecond",
    1.0: "s sec second sek",
    60.0: "min minute",
    3600.0: "h hr hour",
    86400.0: "d day",
}
SECONDS = {
    word + plural: seconds
    for seconds, words in _SPELLINGS.items()
    for word in words.split()
    for plural in ("", "s")[: 1 + (len(word) > 1)]
}
_TIME = re.compile(
    r"t|tout|(?:date)?time(?:stamp)?s?|date|elapsed|zeit(?:stempel)?|uhrzeit|datum|temps|"
    r"tiempo|tempo|时间"
)
# "Rise time" and "spike time" are measurements, so only these words may stand beside "time".
_QUALIFIER = re.compile(
    r"in|of|stamp|sampl(?:e|ing)|rel(?:ative)?|abs(?:olute)?|unix|epoch|utc|gmt|local|iso|"
    r"sys(?:tem)?|sim(?:ulation)?|test|total|run|log|pc|device|sensor|vec(?:tor)?|axis|[hms]{2}"
)
# As the whole name of a column, these are as often a signal or a part of a date.
_VAGUE = {"s", "h", "d", "min", "us", "ns", "day", "hour", "minute", "hr"}


def words_of(label: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label)
    return re.findall(r"[^\W_]+|[%°]", spaced.lower())


def stated_unit(label: str, unit: str = "") -> float | None:
    """The seconds in the unit that a column's name, or the row of units, gives."""
    if ":" in label + unit:
        return None
    words = words_of(unit) + words_of(label)
    return next((SECONDS[word] for word in words if word in SECONDS), None)


def seconds_per(label: str, unit: str = "") -> float | None:
    """The seconds in one unit of a column that is named as a time; None for any other column."""
    words = words_of(label)
    scale = stated_unit(label, unit)
    rest = [word for word in words if not _TIME.fullmatch(word)]
    is_plain = all(word in SECONDS or _QUALIFIER.fullmatch(word) for word in rest)
    if is_plain and len(rest) < len(words):
        # A unit that is no time, as in "t" over "°C", rules the column out.
        is_other = words == ["t"] and words_of(unit) and not scale
        return None if is_other else scale or 1.0
    # An axis, or a column named by its unit alone.
    is_axis = words in ([], ["x"], ["source"], ["x", "axis"], ["x", "value"]) or words == words_of(
        unit
    )
    if is_axis and len(words_of(unit)) == 1:
        return stated_unit("", unit)
    return scale if len(words) == 1 and words[0] in SECONDS and words[0] not in _VAGUE else None

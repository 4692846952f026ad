"""Units of time and of rate, as files spell them in names, rows of units and settings."""

import math
import re

# Spaces of three widths and the Swiss apostrophe, which group thousands in either notation.
GROUPING = " \u00a0\u202f'"

_UNIT_NAMES = {
    1e-15: "fs femtosecond",
    1e-12: "ps psec picosecond",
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
    for seconds, words in _UNIT_NAMES.items()
    for word in words.split()
    for plural in (["", "s"] if len(word) > 1 else [""])
}
_HERTZ = re.compile(r"([kKMG]?)(?i:hz|hertz|(?:sa?|samples|1)/s(?:ec|econd)?|sps)|")
_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}

# The amount must end its number: "10^3", "1:30" and "1.000.000" state nothing that can be read.
_SETTING = re.compile(
    r"\W*(?:sampl(?:e|ing)[ _]?(rate|frequency|interval|period)|fs)"
    r"(?: ?[(\[](\S+)[)\]])?[\s\"=:,;]+"
    rf"((?>\d+(?:[{GROUPING}]\d{{3}})*(?:[.,]\d+)?(?:e[-+]?\d+)?))(?![.,:^*×-]\d| +[\d*×])"
    r"[ \"]*[,;\t]?[ \"(\[]*((?:[^\W\d]|/)*)",
    re.IGNORECASE,
)


def words_of(label: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", label)
    return re.findall(r"[^\W_]+|[%°]", spaced.lower())


def stated_unit(label: str, unit: str = "") -> float | None:
    """The seconds in the unit that a column's name gives, or a unit such as "days since 2001"."""
    whole_unit = " ".join(words_of(unit.partition(" since ")[0]))
    # "hh:mm:ss" and "min:sec" are layouts.
    words = [whole_unit] + ([] if ":" in label else words_of(label))
    return next((SECONDS[word] for word in words if word in SECONDS), None)


def rates_of(interval: str, unit: str = "s") -> set[float]:
    """The rate for a sampling interval as a file spells it, if that is positive."""
    seconds = float(interval.replace(",", ".")) * (stated_unit("", unit) or 0)
    return {float(f"{1 / seconds:.12g}")} if 0 < seconds < math.inf else set()


def in_hertz(rate: float, unit: str) -> set[float]:
    """The rate in Hz, if it is positive and its unit is known."""
    hertz = _HERTZ.fullmatch(unit)
    return {rate * _PREFIXES.get(hertz[1], 1)} if hertz and 0 < rate < math.inf else set()


def stated_rates(lines: list[str]) -> set[float]:
    """The sampling rates that the settings above a table state."""
    rates: set[float] = set()
    for match in filter(None, map(_SETTING.match, lines)):
        kind, unit_before, amount, unit_after = match.groups("")
        unit = unit_before or unit_after
        # "1,000" may have a decimal comma, and a bare "100 200" may be two rates.
        if re.fullmatch(r"[1-9]\d*,\d{3}", amount) or (" " in amount and not unit):
            continue
        amount = re.sub(f"[{GROUPING}]", "", amount).replace(",", ".")
        is_interval = kind.lower() in ("interval", "period")
        rates |= rates_of(amount, unit or "s") if is_interval else in_hertz(float(amount), unit)
    return rates

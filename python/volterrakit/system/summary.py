"""The table that a fitted model prints about itself."""

from collections.abc import Iterable

Row = tuple[str, str]


class Summary(str):
    """Text that shows as a table at a prompt too. `rows` are its (label, value) pairs."""

    rows: list[Row]

    def __repr__(self) -> str:
        return str(self)


def tabulate(title: str, rows: list[Row]) -> Summary:
    width = max(len(label) for label, _ in rows)
    summary = Summary("\n".join([title, *(f"  {label:{width}}  {value}" for label, value in rows)]))
    summary.rows = rows
    return summary


def shared_or_listed(values: Iterable[str], separator: str = ", ") -> str:
    """The value that all the inputs share, or each one's."""
    listed = list(values)
    return listed[0] if len(set(listed)) == 1 else separator.join(listed)

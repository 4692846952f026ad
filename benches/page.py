"""Writing results into the docs, between their `<!-- name -->` markers."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benches.speed import PEERS, Result

DOCS = Path(__file__).parent.parent / "docs"
COLUMNS = ["Work", "Samples", "Ours", "Memory", "Peer", "Its time", "Its memory", "Ratio"]


def fill(name: str, text: str, path: Path = DOCS / "benchmarks.md") -> None:
    pattern = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page, count = pattern.subn(lambda _: f"{text.strip()}\n", path.read_text("utf-8"), 1)
    if count != 1:
        raise SystemExit(f"{path} needs one section marked {name}.")
    path.write_text(page, "utf-8")


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


def cells(result: Result) -> list[str]:
    comparison, ours, peer = result.comparison, result.ours, result.peer
    own = [comparison.label, f"{comparison.n:,}", _duration(ours.seconds), _size(ours.peak_bytes)]
    if peer is None:
        return [*own, PEERS[comparison.peer], f"cannot finish: {result.failure}", "", ""]
    scaled = "*" * (comparison.peer_n < comparison.n)
    ratio = _ratio(result.ratio) + " (we lose)" * (result.ratio < 1)
    return [
        *own,
        PEERS[comparison.peer],
        _duration(peer.seconds) + scaled,
        _size(peer.peak_bytes),
        ratio,
    ]


def headline(results: list[Result]) -> None:
    rows = [
        [
            r.comparison.label,
            _duration(r.ours.seconds),
            f"{_ratio(r.ratio)} {PEERS[r.comparison.peer]}",
        ]
        for r in results
    ]
    fill("headline", table(["Work", "Time", "Speed"], rows), DOCS.parent / "README.md")


def plot(results: list[Result]) -> None:
    shown = [result for result in results if result.peer and not result.comparison.one_core]
    figure = Figure(figsize=(9, 0.9 + 0.24 * len(shown)), layout="constrained")
    ax, ratios = figure.subplots(), [result.ratio for result in shown]
    rows = (result.comparison for result in shown)
    labels = [f"{row.label}; n = {row.n:,}; {PEERS[row.peer]}".replace("`", "") for row in rows]
    colours = ["#2166ac" if ratio >= 1 else "#b2182b" for ratio in ratios]
    bars = ax.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    ax.bar_label(bars, list(map(_ratio, ratios)), padding=3, fontsize=8)
    ax.set(xscale="log", xlim=(min(*ratios, 1) / 4, max(ratios) * 4), ylim=(len(shown) - 0.4, -0.6))
    ax.set_xlabel("the peer's time over ours")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.tick_params(labelsize=8)
    figure.savefig(DOCS / "images" / "speed.png", dpi=100)


def _ratio(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 9.95 else f"{ratio:.2g}×"


def _duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.0f} MB"

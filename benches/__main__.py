"""Runs every benchmark and rewrites the figures in docs/benchmarks.md. It needs Linux."""

import argparse
import platform
import re
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

from benches import accuracy, page, peak, speed
from volterrakit import _core


def describe_machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(
        f"{name} {version(name)}"
        for name in ("numpy", "scipy", "scikit-learn", "sysidentpy", "jax")
    )
    kernels = {each["architecture"] for each in threadpool_info() if "architecture" in each}
    return (
        f"Measured on {_core.available_cores()} cores of {[*names, platform.machine()][0]}, whose "
        f"best instruction set is {_core.instruction_sets()[0]}, with {peers}. "
        f"BLAS ran its {' and '.join(sorted(kernels))} kernel."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds the public benchmarks")
    parser.add_argument(
        "--only", metavar="TEXT", help="print the rows that hold TEXT; write nothing"
    )
    arguments = parser.parse_args()

    print(describe_machine(), flush=True)
    groups: dict[str, list[speed.Result]] = {}
    for title, comparisons in speed.GROUPS.items():
        for comparison in comparisons:
            if (arguments.only or "") in f"{title} {comparison.label}":
                groups.setdefault(title, []).append(result := comparison.run())
                print(*page.cells(result), sep=" | ", flush=True)
    if arguments.only:
        return

    tables = [
        f"### {title}\n\n{page.table(page.COLUMNS, map(page.cells, rows))}"
        for title, rows in groups.items()
    ]
    page.fill("machine", describe_machine())
    page.fill("speed", "\n\n".join(tables))
    page.headline(groups["Headline"])
    page.plot([result for results in groups.values() for result in results])
    rate = peak.machine_rate()
    shares = page.table(["Kernel", "Case", "GFLOP/s", "Share of peak"], peak.shares(rate))
    page.fill("peak", f"The measured peak is {2 * rate / 1e9:.0f} GFLOP/s.\n\n{shares}")
    printed = [f"`examples/{name}`\n\n```text\n{text}```" for name, text in accuracy.examples()]
    page.fill("examples", "\n\n".join(printed))
    if arguments.data:
        rows = accuracy.public_benchmarks(arguments.data)
        page.fill("public", page.table(["Benchmark", "Model", "Test error", "Fit"], rows))
        headings = ["Recording", "Samples", "`quick`", "`normal`"]
        page.fill("identify", page.table(headings, accuracy.identify_times(arguments.data)))


if __name__ == "__main__":
    main()

"""Writes the GPU tables of `docs/performance.md` from the results of `make gpu`."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from benchmarks.hardware.device import ROOT, Row
from benchmarks.hardware.workloads import AIMS, CONVOLUTION, FUSED, SPATIAL_PACK, WINOGRAD

RESULTS = ROOT / "benchmarks" / "results" / "gpu.json"
PAGE = ROOT / "docs" / "performance.md"
_START, _END = "<!-- Written by python -m benchmarks.hardware.tables. -->", "<!-- End of the written part. -->"
_AVERAGED = (CONVOLUTION, WINOGRAD, FUSED, SPATIAL_PACK)  # their rows are layers of one network


def tally(outcome: Row) -> str:
    counts = Counter(row["ok"] for row in outcome["rows"])
    words = [f"{counts[ok]} {word}" for ok, word in ((True, "ok"), (False, "failed"), (None, "not run")) if counts[ok]]
    return ": ".join(filter(None, (outcome["status"], ", ".join(words))))


def _table(head: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *body)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _library(library: Row) -> str:
    return " ".join(filter(None, (library["name"], library["layout"], f"{library['median_us']:,.1f} µs")))


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    if "us" not in row:
        return "**failed**" if row["ok"] is False else "not measured"
    parts = [f"{row['us']:,.1f} µs"]
    parts += [f"**{row['ratio']:.2f}×**"] if "ratio" in row else []
    parts += [f"{row['trials']} trials in {row['tuning_seconds']} s"] if "tuning_seconds" in row else []
    return ", ".join([*parts, f"error {row['error']:.0e}"])


def _ratios(title: str, rows: list[Row]) -> str:
    columns = list(dict.fromkeys(row["column"] for row in rows))
    body = []
    for workload in dict.fromkeys(row["workload"] for row in rows):
        cells = {row["column"]: row for row in rows if row["workload"] == workload}
        # Each layout of ours has timed the library anew, for its own ratio. The first stands for all.
        libraries: list[Row] = next((row["libraries"] for row in cells.values() if row.get("libraries")), [])
        theirs = "; ".join(map(_library, libraries)) or "no baseline"
        body.append([workload, theirs, *(_cell(cells.get(column)) for column in columns)])
    if title in _AVERAGED:
        means = []
        for column in columns:
            ratios = [row["ratio"] for row in rows if row["column"] == column and "ratio" in row]
            means.append(f"**{geometric_mean(ratios):.2f}×**" if len(ratios) == len(body) else "")
        body.append(["geometric mean", "", *means])
    return _table(["", "Library", *columns], body)


def written(results: Row | None) -> str:
    if results is None or results["rehearsal"]:
        aims = ([title, "not measured", aim or "none set"] for title, aim in AIMS.items())
        return "**No kernel has run on a real GPU yet.**\n\n" + _table(["Ratios", "Result", "The aim"], aims)
    machine, stages = results["machine"], results["stages"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"Measured on one {machine['gpu']} with {machine['cores']} cores: {machine['compiler']}, {versions}.",
        _table(["Stage", "Result", "Seconds"], ([name, tally(s), str(s["seconds"])] for name, s in stages.items())),
    ]
    rows = [row for stage in stages.values() for row in stage["rows"] if "table" in row]
    for title, aim in AIMS.items():
        own = [row for row in rows if row["table"] == title]
        parts += [f"### {title}", _ratios(title, own) if own else "Not measured.", *[f"The aim: {aim}."] * bool(aim)]
    return "\n\n".join(parts)


def updated_page() -> str:
    results = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else None
    between = f"{re.escape(_START)}.*{re.escape(_END)}"
    text = f"{_START}\n\n{written(results)}\n\n{_END}"
    return re.sub(between, lambda _: text, PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)


def update_docs() -> None:
    PAGE.write_text(updated_page(), encoding="utf-8")


if __name__ == "__main__":
    update_docs()

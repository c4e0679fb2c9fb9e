"""Reports in words, as plain text and as HTML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from workbench.report.accesses import WASTEFUL, MemoryAccess

_OFTEN = 4
_HEADINGS = ("block", "access", "memory", "bytes", "elements", "each request")


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    facts: list[tuple[str, str]]
    accesses: Sequence[MemoryAccess]
    findings: list[str]


def format_bytes(count: int) -> str:
    if count >= 10 * 2**20:
        return f"{count / 2**20:,.1f} MB"
    return f"{count:,} bytes" if count < 10_240 else f"{count / 1024:,.1f} KB"


def three_figures(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{number:,.0f}"


def a_conflict(ways: float) -> str:
    return f"{'an' if int(ways) in (8, 11, 18) else 'a'} {ways:.3g}-way bank conflict"


def findings(accesses: Sequence[MemoryAccess]) -> list[str]:
    found = []
    read: Counter[tuple[str, int]] = Counter()
    for access in accesses:
        subject = f"{access.block} {_action(access)}"
        if access.uncoalesced:
            found.append(f"{subject} uncoalesced: {_cost(access)}.")
        if access.bank_ways and access.bank_ways >= WASTEFUL:
            found.append(f"{subject} with {a_conflict(access.bank_ways)}.")
        if access.scope == "global" and not access.writes:
            read[access.buffer, access.size] += access.count
    for (buffer, size), count in read.items():
        if count >= _OFTEN * size:
            found.append(f"Each element of {buffer} is read {count / size:,.0f} times from global memory.")
    return list(dict.fromkeys(found))


def _action(access: MemoryAccess) -> str:
    return f"{'writes' if access.writes else 'reads'} {access.buffer}"


def _cost(access: MemoryAccess) -> str:
    if access.bank_ways:
        return "no bank conflict" if access.bank_ways == 1 else f"{access.bank_ways:.3g}-way bank conflict"
    if access.sectors is None:
        return ""
    sectors = f"{access.sectors:.3g} sector{'s' * (access.sectors != 1)}"
    return sectors if access.sectors == access.ideal_sectors else f"{sectors} where {access.ideal_sectors:.3g} would do"


def _table(accesses: Sequence[MemoryAccess]) -> list[tuple[str, ...]]:
    rows = [(a.block, _action(a), a.scope, str(a.bytes), f"{a.count:,}", _cost(a)) for a in accesses]
    columns = len(_HEADINGS) - (not any(row[-1] for row in rows))
    return [row[:columns] for row in (_HEADINGS, *rows)]


def _aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def as_text(sections: Sequence[Section]) -> str:
    lines = []
    for section in sections:
        lines += [section.title, *_aligned(section.facts), "", *_aligned(_table(section.accesses)), ""]
        lines += [*(f"  - {finding}" for finding in section.findings), ""] * bool(section.findings)
    return "\n".join(lines).rstrip()


def as_html(sections: Sequence[Section]) -> str:
    def row(cells: Sequence[str], headers: int) -> str:
        tags = ["th"] * headers + ["td"] * (len(cells) - headers)
        style = 'style="text-align: left; padding: 0.15em 0.6em"'
        return f"<tr>{''.join(f'<{t} {style}>{escape(cell)}</{t}>' for t, cell in zip(tags, cells, strict=True))}</tr>"

    parts = []
    for section in sections:
        headings, *rows = _table(section.accesses)
        parts += [
            f"<h4>{escape(section.title)}</h4>",
            f'<table style="margin-left: 0">{"".join(row(fact, 1) for fact in section.facts)}</table>',
            f'<table style="margin-left: 0">{row(headings, len(headings))}{"".join(row(r, 0) for r in rows)}</table>',
            f"<ul>{''.join(f'<li>{escape(finding)}</li>' for finding in section.findings)}</ul>",
        ]
    return f'<div class="workbench-report">{"".join(parts)}</div>'

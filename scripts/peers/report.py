"""Timings as a Markdown table and as a chart."""

import html
import math
import statistics
from dataclasses import dataclass


@dataclass
class Row:
    workload: str
    gradc_us: float
    peer_us: float
    peer_mode: str
    difference: float  # Between the two results, relative to their size.

    @property
    def speed(self) -> float:
        return self.peer_us / self.gradc_us


HEADER = (
    "| workload | gradc, µs | peer, µs | its best mode | gradc's speed | difference |\n"
    "| --- | ---: | ---: | --- | ---: | ---: |"
)


def microseconds(time: float) -> str:
    return f"{time:,.1f}" if time < 100 else f"{time:,.0f}"


def table_line(row: Row) -> str:
    times = f"{microseconds(row.gradc_us)} | {microseconds(row.peer_us)}"
    return f"| {row.workload} | {times} | {row.peer_mode} | {row.speed:.2f}× | {row.difference:.0e} |"


def mean_line(rows: list[Row], label: str = "geometric mean") -> str:
    return f"| **{label}** | | | | **{statistics.geometric_mean(row.speed for row in rows):.2f}×** | |"


def chart(rows: list[Row], title: str) -> str:
    """A bar for each workload, from the peer's speed to gradc's, on a scale of doublings."""
    left, right, top, step = 170, 590, 44, 24
    bottom = top + step * len(rows)
    doublings = [math.log2(row.speed) for row in rows]
    lowest, highest = min(0, math.floor(min(doublings))), max(1, math.ceil(max(doublings)))

    def x_of(doubling: float) -> float:
        return round(left + (right - left) * (doubling - lowest) / (highest - lowest), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 650 {bottom + 30}" width="650" font-family="sans-serif"'
        ' font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{html.escape(title)}</text>',
    ]
    for tick in range(lowest, highest + 1):
        colour, label = ("#222", "peer") if tick == 0 else ("#ddd", f"{2.0**tick:g}×")
        parts.append(f'<path d="M{x_of(tick)} {top - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x_of(tick)}" y="{bottom + 18}" text-anchor="middle">{label}</text>')
    for index, row in enumerate(sorted(rows, key=lambda row: -row.speed)):
        y = top + step * index
        start, end = sorted((x_of(0), x_of(math.log2(row.speed))))
        colour = "#2b6cb0" if row.speed >= 1 else "#c05621"
        parts.append(f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{html.escape(row.workload)}</text>')
        parts.append(f'<rect x="{start}" y="{y}" width="{end - start:.1f}" height="17" fill="{colour}"/>')
        parts.append(f'<text x="{end + 6:.1f}" y="{y + 13}">{row.speed:.2f}×</text>')
    return "\n".join([*parts, "</svg>\n"])

"""A chart with a row for each suite, and a dot for each problem's speed over the peer."""

from __future__ import annotations

import math
from html import escape
from statistics import geometric_mean

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 190, 20, 34, 46
WIN, LOSS, INK = "#1f6fb2", "#c8501e", "#333"


def svg(suites: dict[str, dict[str, float]]) -> str:
    powers = [math.log2(ratio) for ratios in suites.values() for ratio in ratios.values()]
    least, most = math.floor(min([*powers, -1])), math.ceil(max([*powers, 1]))
    bottom = TOP + ROW * len(suites)

    def x(ratio: float) -> float:
        return round(LEFT + (math.log2(ratio) - least) / (most - least) * (WIDTH - LEFT - RIGHT), 1)

    def text(at: float, y: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    def upright(at: float, top: float, end: float, colour: str, width: int = 1) -> str:
        return f'<path d="M{at} {top}V{end}" stroke="{colour}" stroke-width="{width}"/>'

    title = (
        "Speed over the faster of eager and Inductor. A dot is a problem, and a bar the geomean."
    )
    parts = ['<rect width="100%" height="100%" fill="#fff"/>', text(WIDTH / 2, 18, title)]
    for power in range(least, most + 1):
        parts.append(upright(x(2.0**power), TOP, bottom, "#ddd" if power else "#777"))
        parts.append(text(x(2.0**power), bottom + 16, f"{2.0**power:g}x"))
    for row, (suite, ratios) in enumerate(suites.items()):
        middle, mean = TOP + ROW * (row + 0.5), geometric_mean(ratios.values())
        parts.append(text(LEFT - 10, middle + 4, f"{suite}: {mean:.2f}x", "end"))
        for at, (name, ratio) in enumerate(ratios.items()):
            y, colour = middle + (at * 5 % 13 - 6) * 2.5, LOSS if ratio < 1 else WIN
            dot = f'<circle cx="{x(ratio)}" cy="{y}" r="3" fill="{colour}" opacity=".6">'
            parts.append(f"{dot}<title>{escape(name)}: {ratio:.2f}</title></circle>")
        parts.append(upright(x(mean), middle - 19, middle + 19, INK, 2))
    size = f'viewBox="0 0 {WIDTH} {bottom + 26}" font-family="sans-serif" font-size="12"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} fill="{INK}">', *parts, "</svg>\n"]
    )

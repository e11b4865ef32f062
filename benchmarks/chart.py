"""`python -m benchmarks.chart` draws docs/images/speed.svg from the table in docs/speed.md."""

import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
SHOWN = ("`add`, ", "`add_many`", "Drain 50", "Drain 400", "Drain in", "Keyed", "1,000 items")
LEFT, DECADE, ROW = 500, 130, 24


def x_of(ratio):
    return round(LEFT + DECADE * math.log10(ratio))


def ratios():
    for line in (DOCS / "speed.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if len(cells) == 6 and cells[0].startswith(SHOWN) and "one sender" not in cells[2]:
            yield cells[0].replace("`", ""), float(cells[3][:-1]), float(cells[4][2:-1])


def draw(rows):
    height = ROW * len(rows) + 50
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {height}"'
    yield ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>'
    yield '<text x="10" y="20">Times the fastest alternative, on a log scale. Tick: target.</text>'
    for number, (work, ratio, target) in enumerate(rows):
        y = 36 + ROW * number
        start, end = sorted((x_of(1), x_of(ratio)))
        colour = "#0b7264" if ratio >= target else "#c77700"
        label_at = max(end, x_of(target)) + 6
        yield f'<text x="{LEFT - 50}" y="{y + 13}" text-anchor="end">{escape(work)}</text>'
        yield f'<rect x="{start}" y="{y}" width="{end - start}" height="16" fill="{colour}"/>'
        yield f'<path d="M{x_of(target)} {y - 2}v20" stroke="#000" stroke-width="2"/>'
        yield f'<text x="{label_at}" y="{y + 13}">{ratio:g}x</text>'
    yield f'<path d="M{x_of(1)} 30V{height - 10}" stroke="#888"/></svg>'


if __name__ == "__main__":
    (DOCS / "images/speed.svg").write_text("\n".join(draw(list(ratios()))) + "\n")

"""Results as an SVG chart: a panel for each group, of bars or, where cases have sizes, of curves."""

import math
from html import escape

from pgherd.bench.experiment import Experiment
from pgherd.bench.model import METRICS, Case, Results
from pgherd.bench.report import format_number

WIDTH = 640
MARGIN = 16
TITLE_HEIGHT = 36
BAR_PITCH = 24
BAR_LEFT = 150
BAR_ROOM = 420
CURVE_LEFT = 70
CURVE_WIDTH = 440
CURVE_HEIGHT = 170
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
)  # told apart by most colour-blind eyes
GRID = "#ddd"
INK = "#222"


def _text(x: float, y: float, text: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{style}>{escape(text)}</text>'


def _line(start: tuple[float, float], end: tuple[float, float], colour: str) -> str:
    return f'<path d="M{start[0]:.0f} {start[1]:.0f}L{end[0]:.0f} {end[1]:.0f}" stroke="{colour}"/>'


def _bars(results: Results, cases: list[Case], metric: str) -> tuple[list[str], int]:
    scale = BAR_ROOM / (max(max(results.samples[case][metric]) for case in cases) or 1)
    shapes = []
    for row, case in enumerate(cases):
        middle = row * BAR_PITCH + BAR_PITCH // 2
        median, values = results.median(case, metric), results.samples[case][metric]
        least, most = (BAR_LEFT + value * scale for value in (min(values), max(values)))
        shapes += [
            _text(BAR_LEFT - 8, middle + 4, case.name, "end"),
            f'<path d="M{BAR_LEFT} {middle}h{median * scale:.0f}" stroke="{COLOURS[-1]}" stroke-width="16"/>',
            _line((least, middle), (most, middle), INK),
            _text(most + 6, middle + 4, format_number(median)),
        ]
    return shapes, len(cases) * BAR_PITCH


def _grid_step(highest: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(highest / 5))
    return next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor * 5 >= highest)


def _curves(results: Results, cases: list[Case], metric: str, size_label: str) -> tuple[list[str], int]:
    sizes = sorted({case.size or 0 for case in cases})
    highest = max(results.median(case, metric) for case in cases) or 1
    step = _grid_step(highest)
    steps = math.ceil(highest / step)

    def place(size: int | None, value: float) -> tuple[float, float]:
        across = (sizes.index(size or 0) + 0.5) / len(sizes)
        return CURVE_LEFT + across * CURVE_WIDTH, CURVE_HEIGHT * (1 - value / (step * steps))

    shapes = []
    for value in (step * number for number in range(steps + 1)):
        y = place(sizes[0], value)[1]
        shapes.append(_line((CURVE_LEFT, y), (CURVE_LEFT + CURVE_WIDTH, y), GRID))
        shapes.append(_text(CURVE_LEFT - 8, y + 4, format_number(value), "end"))
    shapes += [_text(place(size, 0)[0], CURVE_HEIGHT + 16, str(size), "middle") for size in sizes]
    shapes.append(_text(CURVE_LEFT + CURVE_WIDTH / 2, CURVE_HEIGHT + 32, size_label, "middle"))
    for number, name in enumerate(dict.fromkeys(case.name for case in cases)):
        colour = COLOURS[number % len(COLOURS)]
        points = [place(case.size, results.median(case, metric)) for case in cases if case.name == name]
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>' for x, y in points]
        shapes.append(_text(CURVE_LEFT + CURVE_WIDTH + 12, 12 + number * 18, name, style=f' fill="{colour}"'))
    return shapes, CURVE_HEIGHT + 36


def as_svg(experiment: Experiment, results: Results) -> str:
    metric = experiment.metric
    panels = []
    top = 0
    for group, cases in results.groups().items():
        if metric not in results.samples[cases[0]]:
            continue
        if experiment.size_label:
            shapes, height = _curves(results, cases, metric, experiment.size_label)
        else:
            shapes, height = _bars(results, cases, metric)
        title = _text(MARGIN, -14, f"{group}: {METRICS[metric]}", style=' font-weight="bold"')
        top += TITLE_HEIGHT
        panels.append(f'<g transform="translate(0 {top})">{title}{"".join(shapes)}</g>')
        top += height + MARGIN // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {top + 8}" '
            f'font-family="sans-serif" font-size="12" fill="{INK}" role="img">',
            f"<title>{escape(experiment.summary)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *panels,
            "</svg>\n",
        ]
    )

"""Draws small SVG plots that need no script, style sheet or font of their own."""

import math
from collections.abc import Mapping, Sequence
from html import escape

Points = Sequence[tuple[float, float]]

# These are apart for colour-blind readers too.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 640, 64, 616, 40, 270
_LEGEND_LINE = 18


def plot(
    title: str, axes: tuple[str, str], series: Mapping[str, Points], *, joined: bool = True
) -> str:
    """Draws a plot whose axes start at zero. With no points, there is no plot."""
    if not (points := [point for each in series.values() for point in each]):
        return ""
    across, up = (_ticks(max(values)) for values in zip(*points, strict=True))

    def x(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / across[-1], 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / up[-1], 1)

    parts = [_text(_LEFT, 22, title, 'font-size="15" font-weight="bold"')]
    for tick in up:
        parts.append(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 6, y(tick) + 4, f"{tick:,g}", 'text-anchor="end"'))
    middle = 'text-anchor="middle"'
    parts += [_text(x(tick), _BOTTOM + 16, f"{tick:,g}", middle) for tick in across]
    parts.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 34, axes[0], middle))
    parts.append(_text(-(_TOP + _BOTTOM) / 2, 14, axes[1], f'{middle} transform="rotate(-90)"'))
    for index, (name, each) in enumerate(series.items()):
        colour, spots = _COLOURS[index % len(_COLOURS)], [f"{x(a)} {y(b)}" for a, b in each]
        pen = f'fill="none" stroke="{colour}" stroke-linecap="round"'
        if joined and spots:
            parts.append(f'<path d="M{"L".join(spots)}" {pen} stroke-width="2"/>')
        dots = "".join(f"M{spot}h0" for spot in spots)
        parts.append(f'<path d="{dots}" {pen} stroke-width="5"/>')
        parts.append(_text(_LEFT, _BOTTOM + 54 + index * _LEGEND_LINE, name, f'fill="{colour}"'))
    height = _BOTTOM + 48 + len(series) * _LEGEND_LINE
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'font-family="sans-serif" font-size="12"><title>{escape(title)}</title>'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>'
    )


def _ticks(highest: float) -> list[float]:
    highest = max(highest, 1e-3)
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each * 5 >= highest)
    return [step * count for count in range(math.ceil(highest / step) + 1)]


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(words)}</text>'

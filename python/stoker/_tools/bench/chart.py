"""How many times faster Stoker is, as bars."""

from html import escape
from typing import NamedTuple

_COLUMNS = 40


class Bar(NamedTuple):
    workload: str
    ratio: float
    peer: str

    @property
    def label(self) -> str:
        return f"{self.ratio:.1f}x {self.peer}"


def as_text(bars: list[Bar]) -> str:
    longest = max(bar.ratio for bar in bars)
    return "\n".join(
        f"{bar.workload:<12}{'#' * round(_COLUMNS * bar.ratio / longest)} {bar.label}" for bar in bars
    )


def as_svg(bars: list[Bar], title: str, note: str) -> str:
    width, left, top, pitch = 680, 110, 62, 24
    unit = (width - left - 130) / max(1, *(bar.ratio for bar in bars))
    bottom = top + pitch * len(bars)
    parts = [
        f'<rect width="{width}" height="{bottom + 28}" fill="#fff"/>',
        f'<text x="12" y="24" font-size="16" font-weight="bold">{escape(title)}</text>',
        f'<text x="12" y="44" fill="#555">{escape(note)}</text>',
    ]
    for number, bar in enumerate(bars):
        y, length = top + number * pitch, bar.ratio * unit
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{bar.workload}</text>',
            f'<rect x="{left}" y="{y}" width="{length:.0f}" height="18" fill="#d9622b"/>',
            f'<text x="{left + max(length, unit) + 6:.0f}" y="{y + 14}">{bar.label}</text>',
        ]
    parts += [
        f'<path d="M{left + unit:.0f} {top - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.0f}" y="{bottom + 16}" text-anchor="middle" fill="#555">the peer</text>',
    ]
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}"'
    return "\n".join([f'{start} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])

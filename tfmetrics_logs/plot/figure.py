"""What all figures share: a grid of panels, colours, safe labels and atomic saving."""

import contextlib
import io
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.arguments import PathLike
from tfmetrics_logs.files.replace import replacing

Style = dict[str, Any]  # Keyword arguments for Matplotlib, each of its own type.

X_LABELS = {"steps": "Steps", "episodes": "Episodes", "time": "Time (s)", None: "Row"}
# In inches: the width of a column, and of the text, on a page of two columns.
COLUMN, PAGE = 3.25, 6.75

_FORMATS = ("png", "svg", "pdf")
# A panel, in inches. Fixed margins keep a live plot quicker than a layout engine would.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 3.9, 2.5, 1.1, 0.25, 0.35, 0.62
# Okabe and Ito's palette for colour-blind readers, without its yellow, which fades on white.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)))
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # A key with dollar signs is text.
    "text.usetex": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "agg.path.chunksize": 10_000,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.use_mathtext": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
_PAPER_TICKS = {"size": 2, "width": 0.5, "pad": 1.5}
_PAPER_SETTINGS: dict[Any, Any] = {
    "font.size": 7,
    "figure.figsize": (COLUMN, 2.1),
    "axes.titlesize": 7,
    "figure.labelsize": 7,
    "axes.linewidth": 0.5,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    **{f"{axis}tick.major.{k}": v for axis in "xy" for k, v in _PAPER_TICKS.items()},
    "figure.constrained_layout.w_pad": 0.02,
    "figure.constrained_layout.h_pad": 0.02,
    "legend.borderaxespad": 0.1,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
_LEGEND_HANDLE, _CHARACTER = 0.65, 0.07  # In inches.
_DPI, _PAPER_DPI, _MAX_PIXELS = 130, 300, 50e6


class Texts(NamedTuple):
    """What the user wants written on a figure, in place of our words."""

    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None


class Page(Figure):
    """A figure that a notebook shows without pyplot."""

    left = _LEFT  # The inches beside a panel.

    def _repr_png_(self) -> bytes:
        with matplotlib.rc_context(_SETTINGS), io.BytesIO() as file:
            self.savefig(file, format="png")
            return file.getvalue()


def check_format(out: PathLike) -> None:
    """Refuses a file name whose suffix is none of ours, and a URL."""
    local_path(out, "out")
    if Path(out).suffix[1:].lower() not in _FORMATS:
        raise ValueError(f"out must end in .png, .svg or .pdf, got {str(out)!r}.")


def line_style(index: int) -> Style:
    """Returns the colour and dashes of the run with this index."""
    lap, color = divmod(index, len(_COLORS))
    return {"color": _COLORS[color], "linestyle": _DASHES[lap % len(_DASHES)]}


def run_handles(names: Sequence[str]) -> list[Artist]:
    """Returns a legend entry for each run."""
    return [Line2D([], [], label=name, **line_style(i)) for i, name in enumerate(names)]


def seeds(count: int) -> str:
    """Returns "1 seed" or "5 seeds"."""
    return f"{count} seed{'s' * (count != 1)}"


def short_number(x: float, _position: object) -> str:
    """A tick's text: 20k for 20000 and 1.5M for 1500000, but 0.2 rather than 200m."""
    return EngFormatter(sep="")(x) if abs(x) >= 1 else EngFormatter.fix_minus(f"{round(x, 12):g}")


def wrap(text: object, width: int = 36) -> str:
    """Wraps a name between its words, without the control characters that break an SVG."""
    printable, lines = "".join(c if c.isprintable() else " " for c in str(text)), [""]
    for word in re.split(r"(?<=[ /_-])|(?<=[a-z])(?=[A-Z][a-z])", printable):
        if lines[-1] and len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word if len(word) <= 2 * width else f"{word[:width]}..."
    return "\n".join(line.strip() for line in lines[:3]) + "..." * (len(lines) > 3)


@contextlib.contextmanager
def page(
    out: Path | None, legend: Sequence[Artist], title: str | None, for_paper: bool = False
) -> Iterator[Page]:
    """Yields a figure to size and draw on. Then adds the legend above it, and replaces `out`."""
    # A figure made without pyplot needs no display, and is in no registry that could leak it.
    with matplotlib.rc_context(_SETTINGS | (_PAPER_SETTINGS if for_paper else {})):
        yield (figure := Page(layout="constrained" if for_paper else None))
        above = _add_legend(figure, legend, title, scale=0.7 if for_paper else 1)
        width, height = figure.get_figwidth(), figure.get_figheight() + above
        figure.set_figheight(height)
        if not for_paper:
            top = 1 - (_TOP + above) / height
            figure.subplots_adjust(figure.left / width, _BOTTOM / height, 1 - _RIGHT / width, top)
        if out:
            dpi = min(_PAPER_DPI if for_paper else _DPI, math.sqrt(_MAX_PIXELS / width / height))
            with replacing(out) as file:
                figure.savefig(file, format=out.suffix[1:].lower(), dpi=dpi)


def add_panels(figure: Page, count: int, height: float = 0, left: float = 0) -> list[Axes]:
    """Sizes a figure for a grid of `count` panels, and returns them.

    `height` and `left` are the least inches for a panel, and for the labels beside it.
    """
    columns = math.ceil(math.sqrt(count))
    rows, height, figure.left = math.ceil(count / columns), max(_HEIGHT, height), max(_LEFT, left)
    beside, between = figure.left + _RIGHT, _TOP + _BOTTOM
    figure.subplots_adjust(wspace=beside / _WIDTH, hspace=between / height)
    figure.set_size_inches(columns * (_WIDTH + beside), rows * (height + between))
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _add_legend(figure: Figure, legend: Sequence[Artist], title: str | None, scale: float) -> float:
    """Fits as many entries side by side as there is room for. Returns the height in inches."""
    room = figure.get_figwidth() / scale
    characters = min(60, int((room - _LEGEND_HANDLE) / _CHARACTER))
    labels = [wrap(handle.get_label(), characters) for handle in legend]
    entry = _LEGEND_HANDLE + _CHARACTER * min(characters, max(map(len, labels), default=0))
    columns, heading = max(1, int(room // entry)), title and wrap(title, int(12 * room))
    box = figure.legend(legend, labels, loc="outside upper center", ncols=columns, title=heading)
    return box.get_window_extent().height / figure.dpi

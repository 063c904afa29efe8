"""Reports as lines on a terminal. Every cell is made safe here, so a command passes users' text as it is."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment, Segments
from rich.style import Style

from proxy.cli import terminal
from proxy.protocols.wire import Json

Cell = str | tuple[str, str]  # text, or text and its style
_WIDEST = 44  # of a column other than the last
_NARROWEST_LAST = 20  # on a narrow terminal a line wraps, rather than lose its last column
_GAP = "  "
_LEAST_SHARE = 0.0005  # less would be written as 0.0%
_CENTS_SUFFICE = 0.1  # dollars


class Page:
    """Collects lines. rich's own tables take seconds over ten thousand rows."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.segments: list[Segment] = []

    def line(self, *cells: Cell) -> None:
        for cell in cells:
            text, style = _styled(cell)
            self.segments.append(Segment(terminal.safe(text), style))
        self.segments.append(Segment.line())

    def heading(self, text: str) -> None:
        self.line()
        self.line((text, "bold"))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
        """A column whose header starts with `>` is set to the right. The last one is cut to fit."""
        titles: list[Cell] = [(title.lstrip(">"), "dim") for title in header]
        lines = [
            [(terminal.one_line(text, self.width), style) for text, style in map(_styled, row)]
            for row in ([titles, *rows] if any(title.lstrip(">") for title in header) else rows)
        ]
        widths = [min(_WIDEST, max([cell_len(text) for text, _ in column])) for column in zip(*lines, strict=True)]
        if widths and not header[-1].startswith(">"):
            widths[-1] = max(_NARROWEST_LAST, self.width - sum(widths[:-1]) - len(_GAP) * (len(widths) - 1))
        for line in lines:
            for at, ((text, style), width) in enumerate(zip(line, widths, strict=True)):
                last, spare = at == len(widths) - 1, width - cell_len(text)
                text = set_cell_size(text, width - 1) + "…" if spare < 0 else text
                text = " " * spare + text if header[at].startswith(">") else text + " " * spare * (not last)
                self.segments.append(Segment(text + _GAP * (not last), style))
            self.segments.append(Segment.line())


@contextmanager
def page() -> Iterator[Page]:
    console = terminal.console()
    yield (written := Page(console.width))
    with terminal.quiet_pipe():
        console.print(Segments(written.segments), end="", crop=False)


def saving(share: float | None) -> Cell:
    if not share or abs(share) < _LEAST_SHARE:
        return ("-" if share is None else "0%", "dim")
    figure = f"{abs(share):.1%}" if not 0.01 <= abs(share) <= 0.99 else f"{abs(share):.0%}"
    return (figure, "green") if share > 0 else (f"{figure} loss", "red")


def ago(then: float) -> str:
    seconds = max(0, time.time() - then)
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "m")):
        if seconds >= size:
            return f"{int(seconds // size)}{unit} ago"
    return "now"


def amount(dollars: float | None, units: float) -> str:
    """Write money where the price is known, and tokens at the plain input price where it is not."""
    figure = units if dollars is None else dollars
    sign, size = "-" * (figure < 0), abs(figure)
    if dollars is not None:
        return f"{sign}${size:,.2f}" if size >= _CENTS_SUFFICE or not size else f"{sign}${size:.4f}"
    for scale, letter in ((1e6, "M"), (1e3, "K")):
        if size >= scale:
            return f"{sign}{size / scale:,.1f}{letter} tok"
    return f"{sign}{size:.0f} tok"


# Each column of a list: its header, the least width of a terminal that shows it, and its cell.
_COLUMNS: dict[str, tuple[str, int, Callable[[Json], Cell]]] = {
    "id": ("ID", 0, lambda one: (one["id"], "cyan")),
    "active": ("ACTIVE", 0, lambda one: ago(one["updated"])),
    "scope": ("SCOPE", 100, lambda one: terminal.one_line(one["scope"], 20)),
    "model": ("MODEL", 130, lambda one: terminal.one_line(one["model"], 24)),
    "requests": (">REQUESTS", 110, lambda one: f"{one['requests']:,}"),
    "history": (">HISTORY", 100, lambda one: f"{one['history_tokens']:,}"),
    "view": (">VIEW", 100, lambda one: f"{one['view_tokens']:,}"),
    "edits": (">EDITS", 110, lambda one: f"{one['edits']:,}"),
    "recalls": (">RECALLS", 160, lambda one: f"{one['recalls']:,}"),
    "repeats": (">REPEATS", 160, lambda one: f"{one['repeats']:,}"),
    "cost": (">COST", 0, lambda one: amount(one["cost_dollars"], one["cost_units"])),
    "saved": (">SAVED", 0, lambda one: amount(one["saved_dollars"], one["saved_units"])),
    "share": (">SHARE", 0, lambda one: saving(one["saved_share"])),
    "title": ("TITLE", 0, lambda one: one["title"]),
}


def conversations(page: Page, headings: Sequence[Json], sort: str = "") -> None:
    """List conversations in as many columns as fit. The one that they are sorted by is always there."""
    shown = {name: column for name, column in _COLUMNS.items() if column[1] <= page.width or name == sort}
    if sort != "scope" and not any(one["scope"] for one in headings):
        shown.pop("scope", None)
    rows = [[cell(one) for _, _, cell in shown.values()] for one in headings]
    page.table([header for header, _, _ in shown.values()], rows)


def _styled(cell: Cell) -> tuple[str, Style | None]:
    return (cell, None) if isinstance(cell, str) else (cell[0], Style.parse(cell[1]))

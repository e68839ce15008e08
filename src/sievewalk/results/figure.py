"""A Matplotlib figure that owes nothing to pyplot, and text that Matplotlib will not interpret."""

import io
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

# Users' names may hold dollar signs and underscores, which would otherwise be read as mathematics.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, VERMILION = "#0072B2", "#D55E00"


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook. pyplot holds no reference to it, so it needs no closing."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.06))

    def png(self, dpi: int = 100) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def shorten(text: str, limit: int = 36) -> str:
    """Cut the middle, since long names tend to differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"

"""A Matplotlib figure that owes nothing to pyplot, and text that Matplotlib will not interpret."""

import io
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from sievewalk.results.entries import printable

# Users' names may hold dollar signs and underscores, which would otherwise be read as mathematics.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, VERMILION = "#0072B2", "#D55E00"


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook. pyplot holds no reference to it, so it needs no closing."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.06))

    def svg(self) -> bytes:
        """Text stays text, so that a browser sets any script in a font that has it."""
        with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            return self._saved(
                format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
            )

    def png(self) -> bytes:
        return self._saved(format="png", dpi=100)

    _repr_png_ = png

    def _saved(self, **options: Any) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, **options)
        return buffer.getvalue()


def shorten(text: str, limit: int = 36) -> str:
    """Cut the middle, since long names tend to differ at their ends."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"

"""The grid of pictures to tick, and the account of the repair that follows from the ticks."""

import base64
import io
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

import ipywidgets
import pandas as pd
from PIL import Image

MAX_ROWS = 22  # of a report's table
_TASK = (
    "Tick every picture that breaks its class's pattern, such as one without the usual background or mark. "
    "Click a picture, or move with Tab and tick with the space bar."
)
# Each picture is the background of a real checkbox's label, so that both the mouse and the keyboard work.
_STYLE = """
.tick-box.widget-checkbox { width: auto; height: auto; margin: 2px; overflow: visible }
.tick-box > label:last-child { display: block; box-sizing: border-box; width: 140px; height: 140px; cursor: pointer;
  border: 4px solid transparent; background: #8883 center / contain no-repeat padding-box }
.tick-box > label:has(input:checked) { border-color: #d55e00 }
.tick-box > label:has(input:focus-visible) { outline: 2px solid #0173b2 }
.tick-box.widget-checkbox input[type="checkbox"] { width: 18px; height: 18px; margin: 4px; accent-color: #d55e00 }
.tick-box span { padding: 0 4px; color: #fff; background: #000a }
"""


class Grid:
    """Pictures by class, each with a key of its own. `on_click` is told a key, and whether it is now ticked."""

    def __init__(
        self, pictures: Mapping[Any, Mapping[int, Image.Image]], on_click: Callable[[int, bool], None]
    ) -> None:
        self._pictures = pictures
        self._on_click = on_click
        self._ticks: Collection[int] = ()
        self._boxes: dict[int, ipywidgets.Checkbox] = {}
        self._count = ipywidgets.HTML()

        rules = [_STYLE]
        parts = []
        for name, own in pictures.items():
            for number, (key, picture) in enumerate(own.items(), 1):
                box = ipywidgets.Checkbox(description=str(number), indent=False)
                box.add_class("tick-box").add_class(f"tick-{box.model_id}")
                box.observe(partial(self._changed, key), "value")
                rules.append(f".tick-{box.model_id} > label:last-child {{ background-image: url({_source(picture)}) }}")
                self._boxes[key] = box
            row = ipywidgets.Box([self._boxes[key] for key in own], layout={"flex_flow": "row wrap"})
            parts += [ipywidgets.HTML(_without_maths(f"<b>{escape(str(name))}</b>")), row]
        heading = ipywidgets.HTML(f"<style>{''.join(rules)}</style>{_TASK}")
        self._widget = ipywidgets.VBox([heading, *parts, self._count])

    def show_ticks(self, ticks: Collection[int]) -> None:
        self._ticks = ticks
        for key, box in self._boxes.items():
            box.value = key in ticks
        self._count.value = f'<span role="status">{len(ticks)} ticked</span>'

    def _changed(self, key: int, change: Any) -> None:
        if change.new != (key in self._ticks):  # or else `show_ticks` made the change
            self._on_click(key, change.new)

    def bundle(self) -> dict[str, Any]:
        """The widget, and plain pictures for a page that has no kernel behind it."""
        view = {"version_major": 2, "version_minor": 0, "model_id": self._widget.model_id}
        strips = [_strip(str(name), own.values()) for name, own in self._pictures.items()]
        return {"application/vnd.jupyter.widget-view+json": view, "text/html": _without_maths("".join(strips))}


def repair_page(summary: str, accuracy: pd.DataFrame, ends: Mapping[str, Sequence[Image.Image]]) -> str:
    table = accuracy.head(MAX_ROWS).to_html(index=False, float_format="{:.0%}".format)
    if len(accuracy) > MAX_ROWS:
        table += "<p>The table <code>accuracy</code> has the other classes.</p>"
    advice = (
        "These are the two ends of what was erased. They should differ in the shortcut, and in nothing that matters."
    )
    strips = [_strip(name, pictures) for name, pictures in ends.items()]
    return _without_maths(f"<p>{escape(summary)}</p>{table}<p>{advice}</p>{''.join(strips)}")


def _strip(name: str, pictures: Iterable[Image.Image]) -> str:
    style = "width: 96px; height: 96px; object-fit: contain; margin: 2px"
    cells = [f'<img src="{_source(x)}" alt="{escape(name)} {i}" style="{style}">' for i, x in enumerate(pictures, 1)]
    return f'<p><b>{escape(name)}</b></p><div style="display: flex; flex-wrap: wrap">{"".join(cells)}</div>'


def _source(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _without_maths(html: str) -> str:
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'

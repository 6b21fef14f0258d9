"""Pages from templates. Each is one file, with no script and nothing to fetch."""

import base64
import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from omop_dml.notes import condensed
from omop_dml.results import blinding, summary

# Each estimate has its table. Figures take a second and half a megabyte for each task, so a page
# has them for this many.
MAX_ILLUSTRATED = 30


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("omop_dml.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"image": _image, "figure": _figure}
    environment.globals |= {"summary": summary, "blinding": blinding, "condensed": condensed}
    return environment.get_template(template).render(**values)


def _image(figure: Any) -> str:
    """As an image, in which a browser runs nothing."""
    return "data:image/svg+xml;base64," + base64.b64encode(figure._repr_svg_().encode()).decode()


def _figure(value: float, form: str) -> str:
    if math.isnan(value):
        return "\N{EN DASH}"
    return "over 1,000" if form == "{:.2f}" and value > 1000 else form.format(value)

"""Pages from templates. Each is one file, with nothing to fetch."""

import base64
import gzip
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("omop_dml.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = files("omop_dml.report").joinpath("templates/report.js").read_text("utf-8")
    # A browser runs only the script that has this checksum.
    checksum = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": Markup(script), "script_checksum": checksum}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def packed(text: str) -> str:
    """For the page's script to unpack when it is asked for."""
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()

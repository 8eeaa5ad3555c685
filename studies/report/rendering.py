"""What both reports use to become one HTML file. It needs neither PyMC nor JAX."""

import base64
import io
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from matplotlib.figure import Figure

MAX_NAME = 40


def rendered(template: str, /, **values: Any) -> str:
    loader = FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8"))
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return pages.get_template(template).render(values)


def as_png_base64(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return base64.b64encode(png.getvalue()).decode()


def short(name: str) -> str:
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - 1] + "…"

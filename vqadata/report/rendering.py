"""Template rendering, with every value escaped."""

from functools import cache
from typing import Any

import jinja2

from vqadata.bias.leakage import format_leakage_kind
from vqadata.errors import format_count
from vqadata.report.charts import COLOURS, Colour
from vqadata.report.formatting import format_number, format_percent, format_random_shift, truncate_text


def render_template(template: str, **values: Any) -> str:
    return _create_environment().get_template(template).render(**values)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        format_count,
        format_leakage_kind,
        format_number,
        format_percent,
        format_random_shift,
        truncate_text,
    )
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters["mark_numeric"] = "#{}".format  # marks the header of a numeric column
    environment.globals["palette"] = list(map(Colour, COLOURS))
    return environment

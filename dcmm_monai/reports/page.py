"""What all pages share: the templates, and the rule that users' text stays text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dcmm_monai import __version__
from dcmm_monai.metrics.text import counted, format_interval, format_probability, format_value, metric_name, plural
from dcmm_monai.reports.privacy import redacted


def render(template: str, **context: Any) -> str:
    """A template of `templates/` filled in. One that extends `base.html` needs `demo`."""
    return _environment().get_template(template).render(**context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plural": plural, "counted": counted, "redacted": redacted, "thousands": "{:,}".format}
    environment.globals |= {
        "version": __version__,
        "format_interval": format_interval,
        "format_probability": format_probability,
        "format_value": format_value,
        "metric_name": metric_name,
    }
    return environment

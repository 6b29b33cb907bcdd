"""Filling the templates. Everything put into one is escaped, so users' names stay text."""

import re
from functools import cache

import jinja2
from markupsafe import Markup

from relayforest.errors import printable
from relayforest.metrics import metric_text


def render(template: str, /, **values: object) -> Markup:
    """A file of `templates/`. Whole pages extend `page.html`."""
    page = _environment().get_template(template).render(values)
    return Markup(printable(re.sub(r"\n\n+", "\n", page).strip()))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("relayforest.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.globals |= {"counted": counted, "text": metric_text}
    return environment

"""Every setting of the library as an option, for each command that trains."""

import re
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from relayforest.cli.options import Decorator, as_one, together
from relayforest.errors import SettingsError
from relayforest.settings import DESCRIBED, PRESETS, Settings, preset
from relayforest.threads import Workers

_WORDS = {"none": None, "all": None, "yes": True, "true": True, "no": False, "false": False}


def _plain_value(text: str) -> Any:
    """What Python would be given for this text. `Settings` decides whether it is allowed."""
    for number in int, float:
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text.lower())


def _class_weights(text: str) -> Any:
    if "=" not in text:
        return _plain_value(text)
    pairs = re.findall(r"(.+?)=\s*([\d.]+(?:[eE][+-]?\d+)?)\s*(?:,|$)", text)
    if not pairs or not text.rstrip(", ").endswith(pairs[-1][1]):
        raise ValueError("Write each class and its weight like this: yes=5,no=1.")
    return {name.strip(): float(weight) for name, weight in pairs}


def _workers(ctx: click.Context, param: click.Parameter, n_jobs: int) -> Workers:
    if n_jobs == 0:
        raise click.BadParameter("Give a number of threads, or -1 for one a core.")
    return Workers(n_jobs)


jobs_option = click.option(
    "--jobs",
    "workers",
    type=int,
    default=-1,
    metavar="N",
    callback=_workers,
    help="The number of threads. Default: one for each core.",
)
_preset_option = click.option(
    "--preset",
    "preset_name",
    type=click.Choice(list(PRESETS), case_sensitive=False),
    default="default",
    help="Start from these settings, which other options change. All but default train without noise.",
)


def setting_option(name: str) -> Decorator:
    flags, metavar, _, text, _ = DESCRIBED[name]
    if "/" in flags:
        return click.option(flags, name, help=text)
    read = {"class_weight": _class_weights, "positive": str, "formula": str}.get(
        name, str.lower if "|" in metavar else _plain_value
    )
    return click.option(*flags.split(), name, metavar=metavar, help=text, type=read)


def _settings(preset_name: str, **values: Any) -> Settings:
    source_of = click.get_current_context().get_parameter_source
    changes = {name: value for name, value in values.items() if source_of(name) is not ParameterSource.DEFAULT}
    try:
        return Settings(**preset(preset_name, **changes))
    except SettingsError as error:
        name, _, rest = str(error).partition(" ")
        if name not in DESCRIBED:
            raise
        raise SettingsError(f"{re.split('[ /]', DESCRIBED[name].flags)[0]} {rest}") from None


settings_options = together(
    _preset_option,
    jobs_option,
    *map(setting_option, DESCRIBED),
    as_one("settings", _settings, ["preset_name", *DESCRIBED]),
)

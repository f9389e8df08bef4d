"""The axes of runs that no sweep made: the settings in which they differ."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from fedrobust.reporting.run import Run

NO_EFFECT_ON_SCORES = ("evaluation.every", "evaluation.diagnostics")


def chosen_settings(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """An `f` that follows the attackers is no choice, and must not split one rule into several."""
    attacked = any(run.attackers for run in runs)
    settings = [deepcopy(run.settings) for run in runs]
    for run, own in zip(runs, settings, strict=True):
        if attacked and len(run.attackers) in (0, run.setting("strategy.aggregator.f")):
            own["strategy"]["aggregator"]["f"] = None
    return settings


def inferred_axes(settings: Sequence[Any], key: str = "") -> dict[str, list[str]]:
    """Each differing key, with every run's label. A component that varies keeps its options."""
    if key in NO_EFFECT_ON_SCORES or all(each == settings[0] for each in settings):
        return {}
    mappings = all(isinstance(each, dict) for each in settings)
    if not mappings or (key != "data" and len({_name(each) for each in settings}) > 1):
        return {key: _labels(settings)}
    axes: dict[str, list[str]] = {}
    for part in dict.fromkeys(part for each in settings for part in each):
        axes |= inferred_axes([each.get(part) for each in settings], f"{key}.{part}".lstrip("."))
    return axes


def _labels(settings: Sequence[Any]) -> list[str]:
    """A component's name, and the options that tell it from others of that name."""
    labels = [_name(each) or _text(each) for each in settings]
    for name in {_name(each) for each in settings} - {""}:
        places = [place for place, each in enumerate(settings) if _name(each) == name]
        for option, values in inferred_axes([settings[place] for place in places]).items():
            for place, value in zip(places, values, strict=True):
                labels[place] += f" {option}={value}"
    return labels


def _name(setting: Any) -> str:
    return str(setting.get("name", "")) if isinstance(setting, dict) else ""


def _text(setting: Any) -> str:
    if setting is None or setting in ([], {}):
        return "none"
    if isinstance(setting, list):
        return " + ".join(map(_text, setting))
    if isinstance(setting, dict):
        options = [f"{key}={_text(value)}" for key, value in setting.items() if key != "name"]
        return " ".join([_name(setting), *options]).strip()
    return str(setting).lower() if isinstance(setting, bool) else str(setting)

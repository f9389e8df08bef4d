"""Frozen, validated settings, and components that a manifest picks by name."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from fedrobust.core.config.sources import OUR_PACKAGES
from fedrobust.core.config.user_code import load_reference, permitted
from fedrobust.core.config.values import letters
from fedrobust.core.runtime.errors import InputError


class SettingError(ValueError):
    """A fault in the setting at `key`, relative to the settings being validated."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


def suggestion(given: str, valid: Iterable[str]) -> str:
    choices = list(valid)
    if not choices:
        return "there are no options here"
    nearest = difflib.get_close_matches(given.lower(), choices, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}(valid: {', '.join(choices)})"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def parse(cls, value: Any, source: str) -> Self:
        """Validate `value`, or raise an error that names `source`, each key and its cause."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            faults = [f"{source}: {_describe(fault)}" for fault in error.errors()]
            raise InputError("\n".join(faults)) from None

    @model_validator(mode="wrap")
    @classmethod
    def _validate(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        return cls._read(value, handler)

    @classmethod
    def _read(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(value, Mapping):
            for key in value:
                if key not in cls.model_fields:
                    hint = suggestion(str(key), cls.model_fields)
                    raise SettingError(str(key), f"unknown key {key!r}; {hint}")
        elif not isinstance(value, cls):
            keys = ", ".join(cls.model_fields)
            raise ValueError(f"expected a mapping with keys among {keys}; got {value!r:.60}")
        return handler(value)

    def resolved(self) -> dict[str, Any]:
        """Every setting as plain data, which validates back to an equal object."""
        return {key: plain(value) for key, value in self}

    def references(self) -> dict[str, str]:
        """The user's own code that these settings name, by dotted key."""
        return dict(pair for key, value in self for pair in _references(key, value))


class Component(Settings):
    """Settings that a manifest picks by name.

    A direct subclass is a kind, such as `Rule`. Each of its subclasses that sets `name` is one
    choice, and its fields are that choice's options. A name with a colon is the user's own code.
    """

    name: ClassVar[str]
    choices: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if Component in cls.__bases__:
            cls.choices = {}
        if "name" in vars(cls) and ":" not in cls.name and _is_built_in(cls):
            cls.choices[cls.name] = cls

    @classmethod
    def _read(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(value, cls) or Component not in cls.__bases__:
            return super()._read(value, handler)
        options = dict(value) if isinstance(value, Mapping) else {"name": value}
        name = options.pop("name", None)
        if not isinstance(name, str):
            names = ", ".join(cls.choices)
            raise ValueError(f"expected a name, or a mapping with `name`; the names are {names}")
        return cls.named(name).model_validate(options)

    @classmethod
    def named(cls, name: str) -> type[Self]:
        if ":" in name:
            return cls._from_user_code(name)
        for known, choice in cls.choices.items():
            if letters(known) == letters(name):
                return choice
        raise ValueError(f"unknown name {name!r}; {suggestion(name, cls.choices)}")

    @classmethod
    def _from_user_code(cls, reference: str) -> type[Self]:
        found = load_reference(reference := permitted(reference))
        if not (isinstance(found, type) and issubclass(found, cls)):
            found = cls.adapt(found)
        return _renamed(found, reference)

    @classmethod
    def adapt(cls, function: Any) -> type[Self]:
        """A choice made of the user's plain function, for the kinds that allow one."""
        raise ValueError(f"expected a subclass of fedrobust.{cls.__name__}, got {function!r}")

    def resolved(self) -> dict[str, Any]:
        return {"name": self.name, **super().resolved()}

    @property
    def is_built_in(self) -> bool:
        return self.choices.get(getattr(self, "name", "")) is type(self)


def _references(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Component) and ":" in getattr(value, "name", ""):
        yield key, value.name
    if isinstance(value, Settings):
        yield from ((f"{key}.{inner}", name) for inner, name in value.references().items())
    elif isinstance(value, tuple | dict):
        for inner, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _references(f"{key}.{inner}", item)


def _is_built_in(component: type) -> bool:
    return component.__module__.partition(".")[0] in OUR_PACKAGES


@cache
def _renamed(component: type, reference: str) -> Any:
    """Named by its reference, so that a resolved manifest finds it again in any process."""
    namespace = {"name": reference, "__module__": component.__module__}
    return type(component.__name__, (component,), namespace)


def plain(value: Any) -> Any:
    match value:
        case Settings():
            return value.resolved()
        case tuple():
            return [plain(item) for item in value]
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case Path():
            return str(value)
    return value


def _describe(fault: Mapping[str, Any]) -> str:
    path = [str(part) for part in fault["loc"]]
    error = fault.get("ctx", {}).get("error")
    if isinstance(error, SettingError):
        path.append(error.key)
    if error is not None:
        cause = str(error)
    elif fault["type"] == "missing":
        cause = "is required"
    elif fault["input"] is None:
        cause = "has no value"
    else:
        cause = f"{fault['msg'].removeprefix('Input ')}, got {fault['input']!r:.60}"
    return f"{'.'.join(path)}: {cause}" if path else cause

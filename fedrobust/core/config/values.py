"""The types of settings, which read values as people write them."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

LARGEST_FLOAT32 = 3.4028234e38


def read_number(value: Any) -> Any:
    """Read `1e-2`, `20_000` and `8/255` as a person means them."""
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {value}")
    if not isinstance(value, str):
        return value
    numerator, slash, denominator = value.partition("/")
    try:
        return float(numerator) / float(denominator) if slash else float(value)
    except ValueError, ZeroDivisionError:
        raise ValueError(f"expected a number such as 0.01, 1e-2 or 8/255, got {value!r}") from None


def _fits_float32(value: float) -> float:
    if abs(value) > LARGEST_FLOAT32:
        raise ValueError(f"{value:g} is too large for a 32-bit float")
    return value


def read_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() == "none" else value


def read_list(value: Any) -> Any:
    if read_none(value) is None:
        return []
    return [value] if isinstance(value, str | int | float | Mapping) else value


@lru_cache(maxsize=1024)
def letters(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())


def spelt(words: Mapping[str, str]) -> BeforeValidator:
    """Reads a word in any case and with any separators, or by the other names listed for it."""
    known = {letters(name): word for word in words for name in (word, *words[word].split())}
    return BeforeValidator(lambda value: known.get(letters(str(value)), value))


def or_words(expected: str, *words: str) -> WrapValidator:
    """Gives one message for a bad value, where a union would give one for each of its types."""

    def read(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(value, str) and value.lower() in words:
            return value.lower()
        try:
            return handler(value)
        except ValueError:
            choices = " or ".join(f"`{word}`" for word in words)
            raise ValueError(f"expected {expected}, or {choices}; got {value!r}") from None

    return WrapValidator(read)


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(read_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(read_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(read_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(read_number)]
Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(read_number)]
Count = Annotated[int, Field(ge=1, lt=2**32), BeforeValidator(read_number)]
OrNone = BeforeValidator(read_none)
OneOrMany = BeforeValidator(read_list)
FitsFloat32 = AfterValidator(_fits_float32)

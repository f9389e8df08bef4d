"""The `data` section of a manifest."""

from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ModelWrapValidatorHandler, field_validator, model_validator

from fedrobust.core.datasets import NamedData
from fedrobust.core.partitions import Iid, Partition
from fedrobust.core.settings import (
    Count,
    Number,
    OneOrMany,
    OrNone,
    Positive,
    SettingError,
    Settings,
    Whole,
    plain,
)
from fedrobust.core.user_data import UserData, load_user_data
from fedrobust.data_cache import load_once


class Normalization(Settings):
    mean: Annotated[tuple[Number, ...], OneOrMany]
    std: Annotated[tuple[Positive, ...], OneOrMany]


class DataSettings(Settings):
    name: NamedData | None = None
    path: Path | None = None
    label: str | None = None
    client: str | None = None
    ignore: Annotated[tuple[str, ...], OneOrMany] = ()
    image_size: tuple[Count, Count] | None = None
    normalize: Annotated[Normalization | None, OrNone] = None
    bounds: tuple[Number, Number] | None = None
    partition: Partition | None = None
    validation: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    public_size: Whole | None = None
    public_per_class: Whole | None = None

    @classmethod
    def _read(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        return super()._read({"name": value} if isinstance(value, str) else value, handler)

    @field_validator("image_size", mode="before")
    @classmethod
    def _square(cls, value: Any) -> Any:
        return (value, value) if isinstance(value, str | int) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either `name` or `path`")
        for key in ("label", "client", "ignore", "image_size"):
            if self.name and getattr(self, key):
                raise SettingError(key, "applies only to your own data, at `path`")
        if self.client and self.partition:
            raise SettingError("partition", "remove it, since the `client` column is the split")
        if self.public_size is not None and self.public_per_class is not None:
            raise ValueError("give either `public_size` or `public_per_class`")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise SettingError("bounds", "expected [lowest, highest]")
        return self

    @property
    def dealing(self) -> Partition | None:
        """None if the data says which client holds each sample."""
        return None if self.client else self.partition or Iid()

    @property
    def source(self) -> Hashable:
        """Settings with the same source load the same samples."""
        reading = (self.label, self.client, self.ignore, self.image_size)
        return (self.name and self.name.name, self.path, *reading, self.validation)

    def load(self) -> UserData:
        return load_once(self.source, self._with_validation)

    def _with_validation(self) -> UserData:
        loaded = self._read_files()
        return loaded.with_validation(self.validation) if self.validation else loaded

    def _read_files(self) -> UserData:
        if self.name:
            return UserData(self.name.load(), None, (), pixels=True)
        assert self.path is not None
        return load_user_data(
            self.path,
            label=self.label,
            client=self.client,
            ignore=self.ignore,
            image_size=self.image_size,
        )

    def relative_to(self, folder: Path) -> Self:
        if self.path is None:
            return self
        return self.model_copy(update={"path": (folder / self.path.expanduser()).resolve()})

    def resolved(self) -> dict[str, Any]:
        named = {"name": self.name and self.name.name, "partition": plain(self.dealing)}
        return super().resolved() | named

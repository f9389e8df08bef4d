"""The `data` section of a manifest."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ModelWrapValidatorHandler, StrictInt, field_validator, model_validator

from fedrobust.core.config.settings import SettingError, Settings, plain
from fedrobust.core.config.values import (
    Count,
    FitsFloat32,
    Number,
    OneOrMany,
    OrNone,
    Positive,
    Whole,
)
from fedrobust.core.data.cache import load_once
from fedrobust.core.data.files import UserData, load_user_data
from fedrobust.core.data.files.assembly import MAX_CLASSES, meaning
from fedrobust.core.data.named import NamedData
from fedrobust.core.data.partitions import Iid, Partition
from fedrobust.core.runtime.errors import InputError

Float32 = Annotated[Number, FitsFloat32]


class Normalization(Settings):
    mean: Annotated[tuple[Float32, ...], OneOrMany]
    std: Annotated[tuple[Positive, ...], OneOrMany]


class DataSettings(Settings):
    name: NamedData | None = None
    path: Path | None = None
    label: str | None = None
    client: str | None = None
    ignore: Annotated[tuple[str, ...], OneOrMany] = ()
    image_size: tuple[Count, Count] | None = None
    shape: Annotated[tuple[Count, ...], OneOrMany] | None = None
    classes: tuple[StrictInt | str, ...] | None = None
    columns: Annotated[tuple[str, ...], OneOrMany] = ()
    normalize: Annotated[Normalization | None, OrNone] = None
    bounds: tuple[Float32, Float32] | None = None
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

    @field_validator("shape")
    @classmethod
    def _of_a_sample(cls, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if shape == ():
            raise ValueError("expected a sample's axes, such as [30] or [1, 28, 28]")
        return shape

    @field_validator("classes", mode="before")
    @classmethod
    def _named(cls, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, int | str) and str(value).isdecimal():
            value = list(range(min(int(value), MAX_CLASSES + 1)))
        if not isinstance(value, list | tuple) or any(type(v) not in (int, str) for v in value):
            raise ValueError("expected a count, or a list of labels; quote one such as `true`")
        names = [str(meaning(str(name))) for name in value]
        if len(set(names)) < len(names) or not 2 <= len(names) <= MAX_CLASSES:
            raise ValueError(f"expected 2 to {MAX_CLASSES} different classes")
        return names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.name and self.path:
            raise ValueError("give either `name` or `path`")
        if not (self.name or self.path or (self.shape and self.classes)):
            raise ValueError("give either `name` or `path`, or to deploy, `shape` and `classes`")
        for key in ("label", "client", "ignore", "image_size", "columns"):
            if self.name and getattr(self, key):
                raise SettingError(key, "applies only to your own data, at `path`")
        if len(set(self.columns)) < len(self.columns):
            raise SettingError("columns", "lists a column twice")
        if self.columns and self.shape not in (None, (len(self.columns),)):
            raise SettingError("columns", f"lists {len(self.columns)}, which is not data.shape")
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
    def class_names(self) -> tuple[str, ...]:
        """Empty unless the manifest states them."""
        return tuple(map(str, self.classes or ()))

    @property
    def is_only_described(self) -> bool:
        """Whether it serves a deployed server, but has no samples for a simulation."""
        has_samples = self.name or (self.path and self.path.exists())
        return bool(self.shape and self.classes and not has_samples)

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape not in (None, shape):
            stated = list(self.shape or ())
            raise InputError(f"a sample has shape {list(shape)}, but data.shape is {stated}")

    @property
    def source(self) -> Hashable:
        """Settings with the same source load the same samples."""
        reading = (self.label, self.client, self.ignore, self.image_size, self.shape, self.classes)
        return (
            repr(self.name),
            self.name and self.name.name,
            self.path,
            *reading,
            self.columns,
            self.validation,
        )

    def load(self) -> UserData:
        return load_once(self.source, self._with_validation)

    def _with_validation(self) -> UserData:
        loaded = self._as_stated(self._read_files())
        return loaded.with_validation(self.validation) if self.validation else loaded

    def _as_stated(self, loaded: UserData) -> UserData:
        data, classes = loaded.dataset, self.class_names
        self.require_shape(data.shape)
        if self.name and classes == tuple(map(str, range(len(data.classes)))):
            return replace(loaded, dataset=replace(data, classes=classes))
        return loaded.with_classes(classes) if classes else loaded

    def _read_files(self) -> UserData:
        if self.name:
            return UserData(self.name.load(), None, ())
        if self.path is None:
            raise InputError("is required, or data.path; only `fedrobust serve` needs neither")
        return load_user_data(
            self.path,
            label=self.label,
            client=self.client,
            ignore=self.ignore,
            image_size=self.image_size,
            shape=self.shape,
            columns=self.columns,
        )

    def relative_to(self, folder: Path) -> Self:
        if self.path is None:
            return self
        return self.model_copy(update={"path": (folder / self.path.expanduser()).resolve()})

    def resolved(self) -> dict[str, Any]:
        named = {"name": self.name and self.name.name, "partition": plain(self.dealing)}
        return super().resolved() | named

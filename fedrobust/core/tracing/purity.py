"""Proves that a pass's Python would do the same again.

It does so if all that it can reach is plain data, code and tensors, and it changes none of that.
"""

import dis
import gc
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fedrobust.core.tracing.recording import Untraceable

TORCH = str(Path(torch.__file__).parent)
TRUSTED = (str(Path(__file__).parents[1]), "<frozen", "<string>")
STANDARD = sysconfig.get_path("stdlib")
# Torch's own code that changes what a backward pass does, or that seeds a generator.
REDIRECTING = ("autograd/function.py", "autograd/graph.py", "utils/checkpoint.py", "random.py")
PURE_MODULES = {"torch", "math", "operator", "_operator", "builtins", "typing", "functools"}
PLAIN = (type(None), int, float, complex, str, bytes, range, slice, type(...), np.number, np.ufunc)
TORCH_VALUES = (torch.dtype, torch.device, torch.memory_format, torch.layout)
BUILT_IN_TYPE = 1 << 8
FORBIDDEN_NAMES = {
    *("setattr", "__setattr__", "delattr", "globals", "eval", "exec", "__import__", "id"),
    *("print", "open", "input", "grad"),
    *("requires_grad", "requires_grad_", "register_hook", "backward", "manual_seed", "grad_fn"),
}
FORBIDDEN_STEPS = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_NAME"}


READING = {
    *("item", "tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__"),
    *("__bool__", "__int__", "__float__", "__index__", "data_ptr", "untyped_storage"),
}
FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "__getitem__", "__setitem__"}


class _NoValuesInPython(TorchFunctionMode):
    """These read a tensor's values without any operation that could be recorded."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        given = [*args, *(kwargs or {}).values()] if name in FROM_LISTS else []
        if name.startswith("__"):  # An index may be a tuple of tensors.
            given = [item for own in given for item in (own if type(own) is tuple else [own])]
        listed = tree_leaves([own for own in given if isinstance(own, list | tuple)])
        if name in READING or any(map(torch.is_tensor, listed)):
            raise Untraceable
        return func(*args, **(kwargs or {}))


class Reach:
    """What a module's passes can reach. `tensors` has the ids of the tensors among it."""

    def __init__(self, module: nn.Module) -> None:
        self.tensors: set[int] = set()
        self._seen: dict[int, object] = {}
        self._contents: list[tuple[Any, list[Any]]] = []
        self._globals: dict[tuple[int, str], tuple[Mapping[str, Any], Any]] = {}
        self._visit(module)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises `Untraceable` unless the calls made meanwhile are pure."""
        previous, collecting, faults = sys.getprofile(), gc.isenabled(), []

        def on_event(frame: FrameType, event: str, _: object) -> None:
            try:
                if event == "call" and not _is_trusted(frame.f_code.co_filename):
                    self._inspect(frame)
            except Untraceable as fault:
                faults.append(fault)

        gc.disable()  # It calls strangers' finalizers, at no set time.
        sys.setprofile(on_event)
        try:
            with _NoValuesInPython():
                yield
        finally:
            sys.setprofile(previous)
            if collecting:
                gc.enable()
        changed = (_items(own) for own, _ in self._contents)
        if faults or not all(map(_same, changed, (items for _, items in self._contents))):
            raise Untraceable

    def has_same_globals(self) -> bool:
        """Other code of the user's might set one between two passes."""
        return all(space.get(name) is own for (_, name), (space, own) in self._globals.items())

    def _inspect(self, frame: FrameType) -> None:
        if (code := frame.f_code).co_filename.startswith(TORCH):
            raise Untraceable
        # Forward-mode gradients are off within an `autograd.Function`, whose backward is its own.
        if not (_is_pure(code) and torch._C._is_fwd_grad_enabled()):
            raise Untraceable
        for name in code.co_freevars:
            self._visit(frame.f_locals.get(name), code.co_names)
        self._visit_names(frame.f_globals, code.co_names)

    def _visit_names(self, space: Mapping[str, Any], names: tuple[str, ...]) -> None:
        """Of a Python module, code can reach only the attributes whose names it has."""
        for name in filter(space.__contains__, names):
            self._globals[id(space), name] = space, space[name]
            self._visit(space[name], tuple(other for other in names if other != name))

    def _visit(self, value: Any, names: tuple[str, ...] | None = None) -> None:
        if isinstance(value, ModuleType):
            if value.__name__.partition(".")[0] not in PURE_MODULES:
                if names is None or value.__name__.partition(".")[0] in sys.stdlib_module_names:
                    raise Untraceable
                self._visit_names(vars(value), names)
        elif not isinstance(value, (*PLAIN, *TORCH_VALUES)) and id(value) not in self._seen:
            self._seen[id(value)] = value
            for part in self._parts(value):
                self._visit(part)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, Tensor):
            self.tensors.add(id(value))
            return []
        if isinstance(value, dict | list | set | tuple | frozenset):
            self._contents.append((value, items := _items(value)))
            return items
        if isinstance(value, FunctionType):
            trusted = _is_trusted(value.__code__.co_filename)
            return [] if trusted else [value.__defaults__, value.__kwdefaults__, vars(value)]
        if isinstance(value, MethodType | BuiltinFunctionType):
            return [value.__self__, getattr(value, "__func__", None)]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, type) and not issubclass(value, torch.autograd.Function):
            own = [
                kind
                for kind in value.__mro__
                if kind.__module__.partition(".")[0] not in PURE_MODULES
            ]
            return [
                item
                for kind in own
                for key, item in vars(kind).items()
                if key[:2] != "__" and not hasattr(item, "__get__")
            ]
        if isinstance(value, nn.RNNBase):
            return [own for key, own in vars(value).items() if key != "_flat_weight_refs"]
        if isinstance(value, SimpleNamespace) or _is_written_in_python(type(value)):
            return [vars(value), type(value)]
        raise Untraceable


@cache
def _is_trusted(file: str) -> bool:
    if file.startswith(TORCH):
        return not Path(file).as_posix().endswith(REDIRECTING)
    is_standard = file.startswith(STANDARD) and "site-packages" not in file
    return is_standard or file.startswith(TRUSTED)


def _is_written_in_python(kind: type) -> bool:
    """So that `vars` has all of its state. The standard library's code is not inspected."""
    bases = [own for own in kind.__mro__[:-1] if own.__module__ not in ("typing", "abc", "enum")]
    return bool(bases) and not any(
        own.__flags__ & BUILT_IN_TYPE
        or "__slots__" in vars(own)
        or own.__module__.partition(".")[0] in sys.stdlib_module_names
        for own in bases
    )


@cache
def _is_pure(code: CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    rebinds = any(own.opname == "STORE_DEREF" and own.argval in code.co_freevars for own in steps)
    forbidden = FORBIDDEN_STEPS.intersection(own.opname for own in steps)
    return not (rebinds or forbidden or FORBIDDEN_NAMES.intersection(code.co_names))


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [own for key, own in container.items() if key != "training"]
    return list(container)


def _same(ours: list[Any], theirs: list[Any]) -> bool:
    return len(ours) == len(theirs) and all(a is b for a, b in zip(ours, theirs, strict=True))

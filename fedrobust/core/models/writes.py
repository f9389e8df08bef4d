"""Finds in a model's source the buffers that it may write to.

A trial pass cannot see a write that waits for a later step, or for a certain value.
"""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from torch import nn

KEEPING_STATISTICS = (nn.modules.batchnorm._NormBase, nn.utils.parametrizations._SpectralNorm)
BUILDING = ("init", "reset", "load")


def may_write(module: nn.Module) -> set[str]:
    """Running statistics, and the saved buffers that any function in its classes' files writes to.

    A layer that stays in evaluation mode is taken to write none.
    """
    saved = module.state_dict().keys()
    owners = {
        name: module.get_submodule(name.rpartition(".")[0]) for name, _ in module.named_buffers()
    }
    buffers = {name: layer for name, layer in owners.items() if name in saved and layer.training}
    homes = {kind.__module__ for layer in module.modules() for kind in type(layer).__mro__}
    written: set[str] = set()
    for home in homes if buffers else ():
        with suppress(LookupError, AttributeError, OSError, SyntaxError):
            if not home.startswith("torch."):
                written |= _written_attributes(Path(sys.modules[home].__file__ or "").read_bytes())
    return {
        name
        for name, layer in buffers.items()
        if isinstance(layer, KEEPING_STATISTICS) or name.rpartition(".")[2] in written
    }


@lru_cache(maxsize=64)
def _written_attributes(source: bytes) -> set[str]:
    names = set()
    for target in _targets(ast.parse(source)):
        while isinstance(target, ast.Subscript) or getattr(target, "attr", "") == "data":
            target = target.value  # type: ignore[attr-defined]
        if isinstance(target, ast.Attribute):
            names.add(target.attr)
    return names


def _targets(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.FunctionDef(name=name) if any(word in name for word in BUILDING):
            return
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield node
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method.endswith("_"):
            yield target
    for child in ast.iter_child_nodes(node):
        yield from _targets(child)

"""Takes needless calls out of a graph that only ever gets tensors laid out as when recorded."""

from typing import Any

from torch import Tensor, fx

from fedrobust.core.tracing.recording import Recording, aten, has_effect


def tightened(recording: Recording) -> fx.Graph:
    graph = recording.graph
    for node in list(graph.nodes):
        if "view" in node.meta and node.users and not node.meta.get("writes"):
            _viewed_at_once(graph, node)
    graph.eliminate_dead_code(is_impure_node=has_effect)
    for node in list(graph.nodes):
        if node.target is aten.add_.Tensor and not node.kwargs and not node.users:
            _added_in_the_product(graph, node)
    return graph


def _viewed_at_once(graph: fx.Graph, node: fx.Node) -> None:
    """`vmap` leaves long chains of views, of which many lead back to where they began."""
    base, shape, strides, offset = node.meta["view"]
    if (shape, strides, offset) == (base.meta["shape"], base.meta["strides"], 0):
        node.replace_all_uses_with(base)
    elif base.meta["is_contiguous"]:
        node.target, node.args, node.kwargs = _view, (base, tuple(shape), strides, offset), {}


def _view(base: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Tensor:
    base = base.contiguous()
    return base.as_strided(shape, strides, base.storage_offset() + offset)


def _added_in_the_product(graph: fx.Graph, node: fx.Node) -> None:
    """A dense layer's gradients then need no memory of their own, and no second pass."""
    arguments: Any = node.args
    target, product = arguments
    if not isinstance(product, fx.Node) or product.target is not aten.bmm.default:
        return
    alike = all(target.meta[key] == product.meta[key] for key in ("shape", "dtype"))
    later = [own for own in graph.nodes if product < own < node and own.meta.get("writes")]
    if alike and len(product.users) == 1 and all(own.meta["writes_outside"] for own in later):
        node.target, node.args = aten.baddbmm_.default, (target, *product.args)

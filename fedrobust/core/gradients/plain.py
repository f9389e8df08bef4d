"""Proves what a faster execution may assume of a model. What is not proved is not assumed."""

import torch
from torch import nn
from torch.nn.modules import module as global_hooks

from fedrobust.core.models.layers import SeededDropout

STATELESS_LAYERS = (
    *(nn.Sequential, nn.Flatten, nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.ReLU),
    SeededDropout,
)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def is_plain(module: nn.Module) -> bool:
    """Whether a pass runs only a few known layers, which cannot branch or change a weight."""
    if has_hidden_hooks(module):
        return False
    for layer in module.modules():
        if type(layer) not in (*STATELESS_LAYERS, nn.BatchNorm2d):
            return False
        # A function among a layer's own attributes may stand in for one of its methods.
        if any(getattr(layer, kind) for kind in HOOKS) or any(map(callable, vars(layer).values())):
            return False
    return True


def has_hidden_hooks(module: nn.Module) -> bool:
    """Global ones, those of the backward pass, and subclasses of tensor, which can do anything."""
    on_layers = (getattr(layer, kind) for layer in module.modules() for kind in HOOKS[2:])
    on_all = (getattr(global_hooks, f"_global{kind}") for kind in HOOKS)
    return any((*on_layers, *on_all)) or any(
        type(own) is not nn.Parameter or any(getattr(own, kind) for kind in TENSOR_HOOKS)
        for own in module.parameters()
    )


def is_chain(module: nn.Module) -> bool:
    """Whether it is plain, treats each sample alone, and uses each layer and tensor once."""
    layers = [layer for _, layer in module.named_modules(remove_duplicate=False)]
    tensors = [own for _, own in module.named_parameters(remove_duplicate=False)]
    held = {key for layer in layers for key in layer._parameters}
    return (
        is_plain(module)
        and all(type(layer) in STATELESS_LAYERS for layer in layers)
        and all(len(set(each)) == len(each) for each in (layers, tensors))
        and held <= {"weight", "bias"}
        and not list(module.buffers())
        and not any(torch.is_tensor(value) for own in layers for value in vars(own).values())
        and {own.dtype for own in tensors} in ({torch.float32}, {torch.float64})
    )


def is_dense_stack(chain: nn.Module) -> bool:
    """Whether this chain flattens, and then has trainable dense layers with ReLU between them."""
    layers = list(chain.children())
    expected = [nn.Flatten, nn.Linear, *[nn.ReLU, nn.Linear] * (len(layers) // 2 - 1)]
    if [type(own) for own in layers] != expected:
        return False
    trainable = [own for own in chain.parameters() if own.requires_grad]
    return (layers[0].start_dim, layers[0].end_dim) == (1, -1) and len(trainable) == len(layers)

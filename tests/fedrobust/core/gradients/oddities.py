"""Models of 6 features and 3 classes, each with something that a shortcut would get wrong."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

MODELS = {}


def odd(build):
    MODELS[build.__name__] = build
    return build


def stack(*middle):
    return nn.Sequential(nn.Flatten(), nn.Linear(6, 5), *(middle or [nn.ReLU()]), nn.Linear(5, 3))


class Calls(nn.Module):
    """A layer that is `function(self, x)`."""

    def __init__(self, function, buffers=(), **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)
        for name, value in dict(buffers).items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.function(self, x)


@odd
def a_hook_on_a_layer():
    (net := stack())[1].register_forward_hook(lambda layer, inputs, output: output * 3)
    return net


@odd
def a_hook_that_waits_for_a_value():
    (net := stack())[1].register_forward_hook(lambda _, x, y: y * 2 if x[0].max() > 1.5 else y)
    return net


@odd
def a_hook_on_a_gradient():
    (net := stack())[1].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    return net


@odd
def a_backward_hook():
    (net := stack())[3].register_full_backward_hook(lambda _, inputs, outputs: (-inputs[0],))
    return net


@odd
def a_patched_layer():
    (net := stack())[2].forward = torch.tanh
    return net


@odd
def a_flatten_that_does_not():
    return nn.Sequential(nn.Flatten(1, 1), nn.Linear(6, 3))


@odd
def a_relu_on_the_input():
    return nn.Sequential(nn.ReLU(inplace=True), nn.Linear(6, 3))


@odd
def a_layer_used_twice():
    twice = nn.Linear(5, 5)
    return stack(twice, nn.ReLU(), twice)


@odd
def tied_weights():
    net = stack(nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 5))
    net[4].weight = net[2].weight
    return net


@odd
def a_frozen_layer():
    (net := stack())[1].requires_grad_(False)
    return net


@odd
def a_frozen_front_in_evaluation_mode():
    front = nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Dropout())
    return stack(front.requires_grad_(False).eval())


@odd
def batch_norm():
    return stack(nn.BatchNorm1d(5, momentum=None), nn.ReLU())


@odd
def batch_norm_without_statistics():
    return stack(nn.BatchNorm1d(5, track_running_stats=False))


@odd
def weight_norm():
    parametrizations.weight_norm((net := stack())[1])
    return net


@odd
def the_old_weight_norm():
    nn.utils.weight_norm((net := stack())[1])
    return net


@odd
def spectral_norm():
    parametrizations.spectral_norm((net := stack())[1])
    return net


@odd
def checkpointing():
    return stack(Calls(lambda n, x: checkpoint(n.f, x, use_reentrant=False), f=nn.Linear(5, 5)))


@odd
def reentrant_checkpointing():
    return stack(Calls(lambda n, x: checkpoint(n.f, x, use_reentrant=True), f=nn.Linear(5, 5)))


@odd
def a_max_norm_through_data():
    def forward(n, x):
        n.f.weight.data = n.f.weight.data.renorm(2, 0, 0.3)
        n.f.bias.data.clamp_(-0.05, 0.05)
        return n.f(x)

    return stack(Calls(forward, f=nn.Linear(5, 5)))


@odd
def a_branch_on_the_step():
    def forward(n, x):
        n.step += n.training
        return n.even(x) if n.step % 2 == 0 else n.odd(x)

    layers = {"even": nn.Linear(5, 5), "odd": nn.Linear(5, 5)}
    return stack(Calls(forward, {"step": torch.tensor(0)}, **layers))


@odd
def a_buffer_that_waits_for_a_value():
    def forward(n, x):
        if n.training and x.max() > 1.5:
            n.damping.mul_(0.9)
        return n.f(x * n.damping)

    return Calls(forward, {"damping": torch.ones(6)}, f=stack())


@odd
def a_buffer_that_is_replaced():
    def forward(n, x):
        if n.training:
            n.centre = 0.5 * n.centre + 0.5 * x.detach().mean(0)
        return x - n.centre

    return stack(Calls(forward, {"centre": torch.zeros(5)}))


@odd
def a_frozen_copy_that_follows():
    def forward(n, x):
        if n.training:
            n.slow.weight.data.lerp_(n.fast.weight.data, 0.5)
        return n.slow(x) + n.fast(x)

    return stack(Calls(forward, fast=nn.Linear(5, 5), slow=nn.Linear(5, 5).requires_grad_(False)))


@odd
def a_mask_of_infinities():
    mask = {"mask": torch.tensor([0, -torch.inf, 0, 0, 0])}
    return stack(Calls(lambda n, x: (x + n.mask).softmax(-1), mask))


@odd
def a_changed_input():
    return Calls(lambda n, x: n.f(x.mul_(2)), f=stack())


@odd
def a_mapping():
    return Calls(lambda n, x: OrderedDict(hidden=x, logits=n.f(x)), f=stack())


@odd
def a_train_of_its_own():
    class Steady(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[2].eval()

    (net := Steady(*stack(nn.BatchNorm1d(5)))).train()
    return net


@odd
def an_eval_that_merges_weights():
    class Merging(nn.Linear):
        def train(self, mode=True):
            if mode != self.training:
                self.weight.data += self.extra.data * (-1 if mode else 1)
            return super().train(mode)

        def forward(self, x):
            return super().forward(x) + (x @ self.extra.T if self.training else 0)

    layer = Merging(5, 5).requires_grad_(False)
    layer.extra = nn.Parameter(torch.eye(5) / 4)
    return stack(layer)


@odd
def a_sparse_embedding_with_a_max_norm():
    table = nn.Embedding(4, 5, max_norm=1, sparse=True)
    return Calls(
        lambda n, x: n.f(n.table((x[:, 0] + 2).clamp(0, 3).long())), table=table, f=nn.Linear(5, 3)
    )


@odd
def doubles():
    return stack(nn.Tanh()).double()


@odd
def attention():
    layer = nn.TransformerEncoderLayer(2, 1, 4, dropout=0, batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (3, 2)), layer, stack())

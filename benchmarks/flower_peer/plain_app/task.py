import os
from functools import cache

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision.datasets import MNIST

EPSILON = 0.3


def build(name):
    if name == "mlp":
        hidden = [nn.Linear(784, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(50, 10))
    return nn.Sequential(
        *(nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(10, 20, 5), nn.Dropout2d(), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Dropout(), nn.Linear(50, 10)),
    )


def loaded(name, arrays):
    model = build(name)
    model.load_state_dict(arrays.to_torch_state_dict())
    return model


@cache
def mnist(train):
    data = MNIST(os.environ["FEDROBUST_DATA"], train=train)
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    return data.data[order, None] / 255, data.targets[order]


def accuracy(model, steps=0, step_size=0.0):
    """On the test images, after that many steps of PGD. One step of epsilon is FGSM."""
    images, labels = mnist(train=False)
    hits = 0
    for clean, truth in zip(images.split(250), labels.split(250), strict=True):
        points = clean + (steps > 1) * EPSILON * (2 * torch.rand_like(clean) - 1)
        for _ in range(steps):
            points = points.clamp(0, 1).requires_grad_()
            (gradient,) = torch.autograd.grad(cross_entropy(model(points), truth), points)
            moved = points.detach() + step_size * gradient.sign()
            points = moved.clamp(clean - EPSILON, clean + EPSILON)
        hits += (model(points.clamp(0, 1)).argmax(1) == truth).sum().item()
    return hits / len(labels)

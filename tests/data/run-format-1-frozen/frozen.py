from torch import nn


def net(shape, classes):
    front = nn.Sequential(nn.Flatten(), nn.Linear(64, 6), nn.BatchNorm1d(6), nn.ReLU())
    return nn.Sequential(
        front.requires_grad_(False).eval(), nn.BatchNorm1d(6), nn.Linear(6, classes)
    )

"""Eight models of unlike kinds, written as users write them, for 28x28 grey images."""

import torch
from torch import nn
from torch.nn import functional as F


class NormedDense(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.second = nn.Linear(784, 64), nn.Linear(64, 64)
        self.norm, self.last = nn.LayerNorm(64), nn.Linear(64, classes)

    def forward(self, x):
        x = F.gelu(self.norm(self.first(x.view(x.size(0), -1))))
        return self.last(x + F.gelu(self.second(x)))


class DroppingDense(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(784, 128), nn.BatchNorm1d(128), nn.ReLU())
        self.drop, self.last = nn.Dropout(0.2), nn.Linear(128, classes)

    def forward(self, x):
        return self.last(self.drop(self.hidden(x.flatten(1))))


class LeNet(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5), nn.Conv2d(6, 16, 5)
        self.fc1, self.fc2, self.fc3 = (
            nn.Linear(256, 120),
            nn.Linear(120, 84),
            nn.Linear(84, classes),
        )

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = F.relu(self.fc1(torch.flatten(x, 1)))
        return self.fc3(F.relu(self.fc2(x)))


class DroppingCnn(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 16, 3), nn.Conv2d(16, 32, 3, stride=2)
        self.last = nn.Linear(32 * 6 * 6, classes)

    def forward(self, x):
        x = F.max_pool2d(F.silu(self.conv2(F.relu(self.conv1(x)))), 2)
        x = F.dropout(x, 0.25, self.training)
        return F.log_softmax(self.last(x.view(-1, 32 * 6 * 6)), 1)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in "ab")
        self.norm1, self.norm2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x):
        return F.relu(x + self.norm2(self.conv2(F.relu(self.norm1(self.conv1(x))))))


class Residual(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.stem = nn.Conv2d(1, 16, 3, stride=2, padding=1)
        self.blocks, self.last = nn.Sequential(Block(16), Block(16)), nn.Linear(16, classes)

    def forward(self, x):
        return self.last(self.blocks(self.stem(x)).mean((2, 3)))


class Transformer(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.embed, self.places = nn.Linear(28, 32), nn.Parameter(torch.zeros(28, 32))
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        self.last = nn.Linear(32, classes)

    def forward(self, x):
        return self.last(self.layer(self.embed(x[:, 0]) + self.places).mean(1))


class Recurrent(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.gru, self.last = nn.GRU(28, 48, batch_first=True), nn.Linear(48, classes)

    def forward(self, x):
        return self.last(self.gru(x[:, 0])[0][:, -1])


class Series(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.second = nn.Conv1d(28, 32, 5, padding=2), nn.Conv1d(32, 32, 3, dilation=2)
        self.norm, self.last = nn.GroupNorm(4, 32), nn.Linear(32, classes)

    def forward(self, x):
        x = torch.tanh(self.norm(self.first(x[:, 0])))
        return self.last(F.relu(self.second(x)).amax(-1))


CLASSES = [NormedDense, DroppingDense, LeNet, DroppingCnn, Residual, Transformer, Recurrent, Series]


class Colour(nn.Module):
    def forward(self, x):
        return x.expand(-1, 3, -1, -1)


def frozen_resnet(shape, classes):
    from torchvision.models import resnet18

    backbone = resnet18()
    backbone.fc = nn.Identity()
    return nn.Sequential(Colour(), backbone.requires_grad_(False).eval(), nn.Linear(512, classes))

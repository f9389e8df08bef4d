"""Attacks on the updates. Importing an attack's module makes its name available."""

from clients.attacks.updates.alie import Alie
from clients.attacks.updates.base import Scene, UpdateAttack
from clients.attacks.updates.blind import Gaussian, Inf, Nan, SignFlip
from clients.attacks.updates.fang import Fang
from clients.attacks.updates.ipm import Ipm
from clients.attacks.updates.mimic import Mimic
from clients.attacks.updates.min_distance import MinMax, MinSum

__all__ = [
    "Alie",
    "Fang",
    "Gaussian",
    "Inf",
    "Ipm",
    "Mimic",
    "MinMax",
    "MinSum",
    "Nan",
    "Scene",
    "SignFlip",
    "UpdateAttack",
]

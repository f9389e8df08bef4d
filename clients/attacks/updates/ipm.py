from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from clients.attacks.updates.base import Scene
from clients.attacks.updates.search import SearchingAttack, positive_or
from fedrobust.core.config.values import Positive


class Ipm(SearchingAttack):
    """Send -epsilon times the honest mean.

    Inner product manipulation (Xie, Koyejo and Gupta, 2019).
    """

    name = "ipm"
    epsilon: Annotated[Positive | Literal["search"], positive_or("search")] = Field(
        default="search", description="a number, or `search` for the most harmful each round"
    )

    def forge(self, scene: Scene) -> None:
        epsilon = self.search(scene) if self.epsilon == "search" else self.epsilon
        scene.send(self.update(scene, epsilon))

    def update(self, scene: Scene, strength: float) -> Tensor:
        return scene.honest.mean * -strength

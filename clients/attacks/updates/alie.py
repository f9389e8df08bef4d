from statistics import NormalDist
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from clients.attacks.updates.base import Scene
from clients.attacks.updates.search import SearchingAttack
from fedrobust.core.config.values import NonNegative, or_words


class Alie(SearchingAttack):
    """Send the honest mean less z standard deviations.

    "A little is enough" (Baruch, Baruch and Goldberg, 2019). With f attackers among a round's n
    clients, `auto` is Phi^-1((n - s) / n), where s = floor(n / 2) + 1 - f honest clients are
    needed for a majority. Ours: s is at least 1, so that z stays finite when none is needed, and
    under n / 2, since at one attacker among an even number z would be 0: no attack.
    """

    name = "alie"
    needs_spread = True
    z: Annotated[
        NonNegative | Literal["auto", "search"], or_words("a number from 0 up", "auto", "search")
    ] = Field(default="auto", description="a number, `auto` from n and f, or `search` each round")

    def forge(self, scene: Scene) -> None:
        if self.z == "auto":
            count = len(scene.replies.clients)
            supporters = max(1, min(count // 2 + 1 - len(scene.rows), (count - 1) // 2))
            z = NormalDist().inv_cdf(max(0.5, (count - supporters) / count))
        else:
            z = self.search(scene) if self.z == "search" else self.z
        scene.send(self.update(scene, z))

    def update(self, scene: Scene, strength: float) -> Tensor:
        return scene.honest.mean - strength * scene.honest.deviation

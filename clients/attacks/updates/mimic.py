from pydantic import Field

from clients.attacks.updates.base import Scene, UpdateAttack
from fedrobust.core.config.values import Whole


class Mimic(UpdateAttack):
    """Copy one honest client, so that its data counts many times.

    Karimireddy, He and Jaggi (2022). Ours: the client is given, where theirs is also searched for.
    """

    name = "mimic"
    needs_honest_updates = True
    target: Whole = Field(
        default=0, description="position among the round's honest clients, modulo their number"
    )

    def forge(self, scene: Scene) -> None:
        scene.send(scene.honest[self.target % scene.honest.count])

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field
from torch import Tensor

from fedrobust.core.config.values import read_number
from strategies.rules.base import Aggregate, Context, Rule
from strategies.rules.distances import distance_array
from strategies.rules.weighting import least, weighted_mean

ClientId = Annotated[int, Field(ge=0, lt=2**64), BeforeValidator(read_number)]


class Monna(Rule):
    """The mean of the n - f updates nearest a trusted client's, its own included.

    Needs n > 2f, and the trusted client's update in the round. In Farhadkhani et al. (2023) each
    peer trusts itself; here the server trusts one client, and promises nothing if that one lies.
    """

    name = "monna"
    needs_f = True
    needs_identities = True
    trusted: ClientId = Field(default=0, description="id of the client known to be honest")

    @property
    def required_client(self) -> int:
        return self.trusted

    def shortfall_among(self, clients: Sequence[int]) -> str | None:
        if self.trusted not in clients:
            return f"monna needs a valid update from its trusted client, {self.trusted}"
        return super().shortfall_among(clients)

    def __call__(self, updates: Tensor, context: Context) -> Aggregate:
        anchor = updates[context.clients.index(self.trusted)]
        distances = distance_array(updates, anchor)
        return weighted_mean(updates, least(distances, len(updates) - self.tolerated))

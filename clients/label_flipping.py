"""The client that follows the protocol on poisoned samples."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from clients.attacks.data import DataAttack, Victim
from clients.honest import ClientSetup, HonestClient
from fedrobust.core.data.samples import Samples
from fedrobust.core.runtime.seeds import stream


class LabelFlippingClient(HonestClient):
    """Mislabels a fixed share of its samples, and for a backdoor also stamps them."""

    def __init__(
        self, client_id: int, indices: np.ndarray, setup: ClientSetup, attack: DataAttack
    ) -> None:
        super().__init__(client_id, indices, setup)
        self.attack, self.poison_probability = attack, attack.probability
        self.poison_draws = not attack.is_built_in
        ranks = stream(setup.seed, "poisoned share", client=client_id).permutation(self.size)
        self._spared = ranks >= round(attack.share * self.size)

    def poison(self, samples: Samples, positions: np.ndarray, weights: Tensor) -> Samples:
        victim = Victim(self.setup.classes, partial(self.setup.network.logits, weights))
        poisoned = self.attack.poison(samples, victim)
        if self.attack.share == 1:
            return poisoned
        spared = torch.from_numpy(self._spared[positions]).to(weights.device)
        inputs = poisoned.inputs.clone()
        inputs[spared] = samples.inputs[spared]
        return Samples(inputs, torch.where(spared, samples.labels, poisoned.labels))

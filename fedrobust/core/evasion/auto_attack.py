"""AutoAttack, from the optional `pyautoattack` package."""

from importlib.util import find_spec

import numpy as np
from torch import Tensor, nn

from fedrobust.core.data.samples import PIXEL_BOUNDS, Bounds
from fedrobust.core.evasion.gradient import Evasion
from fedrobust.core.runtime.errors import InputError
from fedrobust.core.runtime.seeds import seeded_globals

MIN_CLASSES = 4
MAX_TARGET_CLASSES = 9


class AutoAttack(Evasion):
    """APGD, targeted APGD, FAB and Square (Croce and Hein, 2020). Slow; for evaluation only."""

    name = "autoattack"

    def require(self, shape: tuple[int, ...], classes: int, bounds: Bounds) -> None:
        if find_spec("pyautoattack") is None:
            raise InputError("autoattack needs the `autoattack` extra: pip install pyautoattack")
        if len(shape) != 3 or bounds != PIXEL_BOUNDS or classes < MIN_CLASSES:
            raise InputError(f"autoattack needs images in [0, 1], of {MIN_CLASSES} or more classes")

    def examples(
        self, model: nn.Module, inputs: Tensor, labels: Tensor, source: np.random.Generator
    ) -> Tensor:
        from pyautoattack import AutoAttack as Ensemble

        with seeded_globals(source, inputs.device):
            ensemble = Ensemble(
                model,
                norm=self.norm.capitalize(),
                eps=self.epsilon,
                seed=int(source.integers(2**31)),
                device=inputs.device,
            )
            targets = min(MAX_TARGET_CLASSES, model(inputs[:1]).shape[1] - 1)
            ensemble.apgd_targeted.n_target_classes = ensemble.fab.n_target_classes = targets
            examples, _ = ensemble.run_standard_evaluation(inputs, labels, batch_size=len(inputs))
        return examples.detach()

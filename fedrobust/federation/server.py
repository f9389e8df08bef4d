"""One round, written once for every engine, and the state that it carries to the next."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from clients.attacks.data import Backdoor
from clients.attacks.updates import UpdateAttack
from fedrobust.core.data.samples import Samples
from fedrobust.core.exchange import Replies, Task
from fedrobust.engines import Engine
from fedrobust.federation.client_states import Momenta
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.public_trainer import PublicTrainer
from fedrobust.metrics.detection import Trust, weights_by_client
from fedrobust.metrics.diagnostics import diagnostics
from fedrobust.metrics.totals import Tally
from strategies.flower.fed_bva import FedBVA
from strategies.flower.robust import RobustStrategy
from strategies.rules.base import PublicSet
from strategies.screening import finite_only
from strategies.tensor_strategy import Outcome, RoundFacts


class Server:
    """Clients keep no state, so this is the whole checkpoint."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.manifest = experiment, experiment.manifest
        self.round = 0
        self.weights = experiment.network.initial_weights
        self.strategy = _strategy(experiment)
        self.momenta = Momenta(self.manifest.clients.count)
        self.tally = Tally()
        self.client_weights: dict[int, float] = {}
        self._attackers = set(self.manifest.attackers)
        self._public = PublicSet(experiment.network, experiment.public)
        self.public_trainer = None
        if self.strategy.rule.needs_public_update:
            self.public_trainer = PublicTrainer(experiment.public_client())
        self.trust = Trust(self.manifest.clients.count, self.manifest.attackers)

    @property
    def shared(self) -> Samples | None:
        return self.strategy.shared if isinstance(self.strategy, FedBVA) else None

    def play_round(self, engine: Engine) -> Outcome:
        settings, training = self.manifest.clients, self.manifest.clients.training
        self.round += 1
        clients = self.strategy.sample(self.round, range(settings.count), settings.cohort_size)
        lr = training.lr * training.schedule.factor(self.round, self.manifest.rounds)
        task = Task(self.round, clients, self.weights, lr, *self.momenta.of(clients), self.shared)
        replies = engine.train(task)
        facts = self._facts(task)
        self.tally.lap("train")

        step = self._step_with_quorum if self.experiment.quorum else self.strategy.step
        outcome = step(facts, sent := self._attacked(facts, replies))
        self.weights = outcome.weights
        if training.sends_momentum:
            self.momenta.keep(outcome.replies if sent is replies else finite_only(replies))
        self.tally.add(task, outcome)
        self.client_weights = weights_by_client(outcome)
        self.trust.add(self.client_weights)
        self.tally.lap("aggregate")

        self.strategy.after_step(facts, outcome)
        self.tally.lap("craft")
        return outcome

    def _step_with_quorum(self, facts: RoundFacts, replies: Replies) -> Outcome:
        valid, quorum = finite_only(replies), self.experiment.quorum
        if len(valid.clients) >= quorum:
            return self.strategy.step(facts, valid)
        outcome = self.strategy.step(facts, Replies.refused(facts.weights, valid.rejections))
        return outcome._replace(
            skipped=f"the quorum is {quorum} valid replies, and {len(valid.clients)} came",
            overflowed=outcome.overflowed and not valid.clients,
        )

    def _facts(self, task: Task) -> RoundFacts:
        step_size = task.lr if self.manifest.clients.training.sends_momentum else 1
        layout = self.experiment.network.layout
        facts = RoundFacts(
            task.round, task.weights, layout, step_size, self.experiment.sizes, public=self._public
        )
        if self.public_trainer is None:
            return facts
        own = self.public_trainer.update(task)
        return facts._replace(public_update=lambda: own)

    def _attacked(self, facts: RoundFacts, replies: Replies) -> Replies:
        """What the attackers send in place of their true updates. Only a simulation can know."""
        attack, count = self.manifest.attack, facts.layout.parameter_count
        if isinstance(attack, UpdateAttack):
            return attack.tamper(
                finite_only(replies),
                self._attackers,
                parameter_count=count,
                defence=partial(self.strategy.preview, facts),
                seed=self.manifest.seed,
                round=facts.round,
            )
        if isinstance(attack, Backdoor) and attack.scale != 1:
            return attack.tamper(replies, self._attackers, count)
        return replies

    def evaluate(self) -> dict[str, Any]:
        experiment, settings = self.experiment, self.manifest.evaluation
        row = experiment.scores(self.weights)
        if settings.diagnostics:
            row |= diagnostics(experiment.clients, self.manifest.attackers, self.weights)
        self.tally.lap("evaluate")
        row = {"round": self.round, **row, **self.trust.detection(), **self.tally.metrics()}
        if self.round % settings.every == 0:
            self.tally.restart_loss()
        return row

    def summary(self) -> dict[str, Any]:
        return self.tally.summary() | self.trust.summary() | self.strategy.findings()

    def state_dict(self) -> dict[str, Tensor]:
        state = {"round": torch.tensor(self.round), "weights": self.weights}
        for name, part in self._parts().items():
            state |= {f"{name}/{key}": value for key, value in part.state_dict().items()}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.round, self.weights = int(state["round"]), state["weights"]
        for name, part in self._parts().items():
            own = [key for key in state if key.startswith(f"{name}/")]
            part.load_state_dict({key.partition("/")[2]: state[key] for key in own})

    def _parts(self) -> dict[str, Any]:
        optional = {"public": self.public_trainer} if self.public_trainer else {}
        records = {"tally": self.tally, "trust": self.trust}
        return {"strategy": self.strategy, "momenta": self.momenta, **records, **optional}


def _strategy(experiment: Experiment) -> RobustStrategy:
    manifest, public = experiment.manifest, experiment.public
    common: dict[str, Any] = {
        "aggregator": manifest.rule,
        "pre_aggregators": manifest.strategy.pre_aggregators,
        "optimizer": manifest.strategy.optimizer,
        "seed": manifest.seed,
    }
    if method := manifest.strategy.shared_examples:
        return FedBVA(
            experiment.network,
            public.inputs,
            public.labels,
            method,
            bounds=experiment.bounds,
            **common,
        )
    return RobustStrategy(**common)

"""ByzFL 0.0.11 set up to play an experiment's rounds, with its data as ready tensors."""

import itertools

import byzfl
from byzfl.fed_framework import models as byzfl_models
from torch.utils.data import DataLoader

MODEL = {"model_name": "benchmarked", "device": "cpu"}


class Preloaded(DataLoader):
    """Ready, normalised batches: the least that loading can cost ByzFL."""

    def __init__(self, batches):
        super().__init__(batches)

    def __iter__(self):
        return itertools.cycle(self.dataset)


class Peer:
    """The honest clients, and a server with ByzFL's rule and pre-aggregators of these names."""

    def __init__(self, experiment, rule, pre_aggregators=()):
        manifest, network = experiment.manifest, experiment.network
        training, options = manifest.clients.training, {"f": manifest.rule.f}
        byzfl_models.benchmarked = lambda: manifest.model.build(network.shape, 10)
        self.clients = []
        for own in experiment.split[: len(experiment.split) - len(manifest.attackers)]:
            parts = experiment.dataset.train[own].chunks(training.batch_size)
            batches = [(network.normalize(part.inputs), part.labels) for part in parts]
            settings = {
                "loss_name": "CrossEntropyLoss",
                "LabelFlipping": False,
                "nb_labels": 10,
                "momentum": 1 - training.alpha,
                "training_dataloader": Preloaded(batches),
                "store_per_client_metrics": False,
            }
            self.clients.append(byzfl.Client(MODEL | settings))
        settings = {
            "test_loader": Preloaded([]),
            "optimizer_name": "SGD",
            "learning_rate": training.lr,
            "weight_decay": training.weight_decay,
            "milestones": [],
            "learning_rate_decay": 1.0,
            "aggregator_info": {"name": rule, "parameters": options},
            "pre_agg_list": [{"name": name, "parameters": options} for name in pre_aggregators],
        }
        self.server = byzfl.Server(MODEL | settings)

    def updates(self):
        state = self.server.get_dict_parameters()
        for client in self.clients:
            client.set_model_state(state)
            client.compute_gradients()
        return [client.get_flat_gradients_with_momentum() for client in self.clients]

    def play(self):
        self.server.update_model_with_gradients(self.updates())

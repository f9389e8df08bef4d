import json
import time
from pathlib import Path

import torch
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from plain_app.task import EPSILON, accuracy, build, loaded, mnist

VARIANCE_WEIGHT = 0.64
ATTACKS = {"clean": (0, 0), "fgsm": (1, EPSILON), "pgd-20": (20, 0.01), "pgd": (40, EPSILON / 8)}

app = ServerApp()


class FedBva(FedAvg):
    def __init__(self, model, public, **options):
        super().__init__(**options)
        self.model, self.shared = model, None
        self.images, self.labels = (tensor[:public] for tensor in mnist(train=True))

    def configure_train(self, *arguments):
        messages = list(super().configure_train(*arguments))
        for message in messages if self.shared else []:
            message.content["shared"] = self.shared
        return messages

    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        points = self.images.clone().requires_grad_()
        models = [loaded(self.model, reply.content["arrays"]).eval() for reply in replies]
        log_p = torch.stack([model(points).log_softmax(1) for model in models])
        mean = log_p.exp().mean(0).clamp(min=1e-30)
        bias = -log_p.mean(0).gather(1, self.labels[:, None]).sum()
        variance = -(mean * mean.log()).sum()
        (gradient,) = torch.autograd.grad(bias + VARIANCE_WEIGHT * variance, points)
        images = (self.images + EPSILON * gradient.sign()).clamp(0, 1)
        self.shared = ArrayRecord({"images": images, "labels": self.labels})
        return super().aggregate_train(server_round, replies)


@app.main()
def main(grid, context):
    config, log = context.run_config, []

    def evaluate(server_round, arrays):
        row = {"started": time.perf_counter()}
        if config["attack-every"] and server_round % config["attack-every"] == 0:
            model = loaded(config["model"], arrays).eval().requires_grad_(False)
            row |= {label: accuracy(model, *attack) for label, attack in ATTACKS.items()}
        log.append({**row, "ended": time.perf_counter()})

    options = {
        "fraction_train": config["per-round"] / config["clients"],
        "fraction_evaluate": 0,
        "min_train_nodes": config["per-round"],
        "min_available_nodes": config["clients"],
    }
    public = config["public"]
    strategy = FedBva(config["model"], public, **options) if public else FedAvg(**options)
    arrays = ArrayRecord(build(config["model"]).state_dict())
    strategy.start(grid, arrays, config["rounds"], evaluate_fn=evaluate)
    Path(config["log"]).write_text(json.dumps(log))

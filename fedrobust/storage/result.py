"""A run folder, read back."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from fedrobust.core.gradients.network import Network
from fedrobust.core.runtime.errors import InputError
from fedrobust.manifest.building import build_network, find_device
from fedrobust.manifest.loading import stored_manifest
from fedrobust.manifest.schema import Manifest
from fedrobust.storage.checkpoint import read_tensors
from fedrobust.storage.identity import code_inputs, other_code
from fedrobust.storage.run_files import EVENTS, MODEL, TRUST
from fedrobust.storage.run_folder import RunFolder


class Result:
    """What a run wrote into `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._files = RunFolder(folder)
        self.folder = self._files.path = self._files.path.absolute()
        self.summary = self._files.summary()
        if not self.summary:
            raise InputError(f"{folder}: holds no run")
        self.status: str = self.summary["status"]
        self.rounds_completed: int = self.summary["rounds_completed"]
        self.accuracy: float = self.summary["accuracy"]
        self.best_accuracy: float = self.summary["best_accuracy"]
        self.robust_accuracy: dict[str, float] = self.summary["robust_accuracy"]
        self.seconds: float = self.summary["seconds"]

    def __repr__(self) -> str:
        return f"<Result {self.status}, accuracy {self.accuracy}, in {self.folder}>"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Those that the run began with, as plain data. Reading them loads no code."""
        return self._files.settings(self.summary)

    @cached_property
    def manifest(self) -> Manifest:
        """The settings that the run began with."""
        return stored_manifest(self._files.located_settings(), self.folder)

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        return self._files.metrics(self.summary)

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        return self._files.rows(EVENTS)

    @cached_property
    def trust(self) -> list[dict[str, Any]]:
        """For each round in which the rule gave weights: its `clients`, and their `weights`."""
        return self._files.rows(TRUST)

    def model(self) -> nn.Module:
        """The trained model with its normalisation, in evaluation mode."""
        network, weights = self.network()
        return network.as_module(weights)

    def network(self, device: str = "cpu") -> tuple[Network, Tensor]:
        data, settings = self.summary["inputs"], self._files.located_settings()
        # Only the model's own code is needed, and it is loaded as it is now.
        section = {key: data[key] for key in ("shape", "classes")}
        section["normalize"] = settings["data"]["normalize"]
        own = {"seed": settings["seed"], "model": settings["model"], "data": section}
        manifest = stored_manifest(own, self.folder)
        if cause := other_code(data, code_inputs(manifest), manifest.references()):
            raise InputError(f"{self.folder}: holds a run {cause}; restore it to use the model")
        shape, classes = tuple(data["shape"]), len(data["classes"])
        network = build_network(manifest, shape, classes, find_device(device), str(self.folder))
        saved = read_tensors(self.folder / MODEL, network.device)
        if _shapes(saved) != _shapes(network.module.state_dict()):
            raise InputError(f"{self.folder}: {MODEL} no longer fits {manifest.model.name}")
        weights = network.tensors.load_state_dict(saved)
        if network.tensors.unsaved:
            weights = self._files.checkpoint(network)["weights"]
        return network, weights


def _shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(own.shape) for name, own in state.items() if isinstance(own, Tensor)}

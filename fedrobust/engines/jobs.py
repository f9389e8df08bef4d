"""One run of a sweep, as plain data that any process can carry out."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedrobust.core.runtime.errors import InputError, RunError
from fedrobust.engines.local import LocalEngine
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.loop import run_rounds
from fedrobust.federation.progress import Progress
from fedrobust.federation.tensorboard_log import mirrored
from fedrobust.manifest.loading import load_manifest
from fedrobust.storage.identity import other_inputs
from fedrobust.storage.run_folder import RunFolder

Play = Callable[[Experiment, RunFolder, Progress], None]


class Job(NamedTuple):
    """`inputs` are the data and code that it was planned with."""

    name: str
    settings: dict[str, Any]
    inputs: dict[str, Any]
    folder: Path
    tensorboard: bool = False


Endings = Generator[tuple[Job, str | None]]
Runner = Callable[[Sequence[Job]], Endings]
"""Gives each job as it ends, with the reason if it failed. Closing it stops the rest."""


def play_in_process(experiment: Experiment, folder: RunFolder, progress: Progress) -> None:
    run_rounds(experiment, LocalEngine(experiment.clients), folder, progress)


def carry_out(job: Job, device: str, play: Play = play_in_process) -> str | None:
    """The reason if it failed: whatever goes wrong in one run must not stop the others."""
    try:
        experiment = Experiment(load_manifest(job.settings), device, job.name)
        if cause := other_inputs(job.inputs, experiment.identity.inputs):
            raise RunError(f"its files have changed: it was planned as a run {cause}")
        folder, silent = RunFolder(job.folder), Progress(experiment.manifest.rounds)
        with mirrored(silent, folder) if job.tensorboard else silent as progress:
            play(experiment, folder, progress)
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def one_by_one(jobs: Sequence[Job], device: str, play: Play = play_in_process) -> Endings:
    for job in jobs:
        yield job, carry_out(job, device, play)

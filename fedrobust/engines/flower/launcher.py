"""Runs experiments on Flower's Ray simulation, by `flwr run` on a generated app."""

import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import loky
import tomli_w

from fedrobust.core.runtime.errors import RunError
from fedrobust.engines.flower.superlink import SuperLink, private_superlink
from fedrobust.engines.jobs import Endings, Job
from fedrobust.federation.experiment import Experiment
from fedrobust.federation.memory import require_memory
from fedrobust.federation.progress import Progress
from fedrobust.storage.run_files import RunFiles
from fedrobust.storage.run_folder import RunFolder

POLL_SECONDS = 0.2
JOBS = "jobs.jsonl"
ENDINGS = "endings.jsonl"
APP = {
    "project": {"name": "fedrobust-run", "version": "1.0.0"},
    "tool": {
        "flwr": {
            "app": {
                "publisher": "fedrobust",
                "components": {
                    "serverapp": "fedrobust.server_app:launched",
                    "clientapp": "fedrobust.client_app:app",
                },
                "config": {"exchange": "", "device": "", "nodes": 0},
            }
        }
    },
}


def run_on_ray(experiment: Experiment, folder: RunFolder, progress: Progress, nodes: int) -> None:
    require_memory(experiment)  # Here it is bad input; within Flower it would be a failed run.
    settings = experiment.manifest.resolved()
    job = Job(
        experiment.definition.source,
        settings,
        dict(experiment.identity.inputs),
        folder.path.absolute(),
    )
    ((_, error),) = on_flower([job], experiment.definition.device.type, nodes, progress)
    if error:
        raise RunError(error)


def on_flower(
    jobs: Sequence[Job], device: str, nodes: int, progress: Progress | None = None
) -> Endings:
    """One simulation serves all the jobs in turn, and writes how each ended to a file.

    `flwr run` itself exits 0 regardless.
    """
    done = 0
    if not jobs:
        return
    try:
        with private_superlink() as link, _simulation(link, jobs, device, nodes) as run:
            alive = True
            while alive and done < len(jobs):
                time.sleep(POLL_SECONDS)
                alive = run.poll() is None
                if progress and (row := RunFiles(jobs[done].folder).latest_metrics()):
                    progress.update(row["round"], row)
                for ending in RunFiles(link.home).rows(ENDINGS)[done:]:
                    done += 1
                    yield jobs[done - 1], ending["error"]
            log = link.log_tail()
    except KeyboardInterrupt:
        for job in jobs[done : done + 1]:
            RunFolder(job.folder).mark_stopped("interrupted")
        raise
    for job in jobs[done:]:
        RunFolder(job.folder).mark_stopped("failed")
        yield job, f"Flower's simulation ended before the run did:\n{log}"
        log = "see the first such run"


@contextmanager
def _simulation(
    link: SuperLink, jobs: Sequence[Job], device: str, nodes: int
) -> Iterator[subprocess.Popen[bytes]]:
    lines = [json.dumps(job._asdict(), default=str) + "\n" for job in jobs]
    (link.home / JOBS).write_text("".join(lines))
    app = Path(link.home, "fedrobust-run")
    app.mkdir()
    (app / "pyproject.toml").write_text(tomli_w.dumps(APP))
    config: dict[str, str | int] = {"exchange": str(link.home), "device": device, "nodes": nodes}
    with link.flwr_run(app, config, _federation(nodes, device)) as run:
        yield run


def _federation(nodes: int, device: str) -> str:
    cpus = loky.cpu_count()
    workers = min(nodes, cpus)
    gpus = 1 / workers if device == "cuda" else 0.0
    return (
        f"num-supernodes={nodes} init-args-num-cpus={cpus // workers * workers} "
        f"client-resources-num-cpus={cpus // workers} client-resources-num-gpus={gpus}"
    )

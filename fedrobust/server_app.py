"""The Flower ServerApp: the same round loop, on the nodes of `flwr run`."""

from datetime import datetime
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from platformdirs import user_data_path

from fedrobust.core.errors import InputError, RunError
from fedrobust.deployment.coordinator import Coordinator
from fedrobust.deployment.flower_link import FlowerLink
from fedrobust.engines.grid import GridEngine
from fedrobust.experiment import Experiment
from fedrobust.manifest.loading import load_manifest
from fedrobust.progress import PlainProgress, closing_summary
from fedrobust.result import Result
from fedrobust.rounds import run_rounds
from fedrobust.run_folder import RunFolder

BUNDLE = Path(__file__).resolve().parents[1]

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    source, device = (str(context.run_config[key]) for key in ("manifest", "device"))
    folder = RunFolder(_absolute("out", context) or _new_folder(context.run_id))
    print(f"Run folder: {folder.path}", flush=True)
    path = BUNDLE / Path(source).expanduser()
    manifest = load_manifest(path)
    files = {key: _absolute(key, context) for key in ("test", "public")}
    with PlainProgress(manifest.rounds) as progress:
        if context.run_config.get("sites"):
            coordinator = Coordinator(manifest, device, source, **files)
            coordinator.run(FlowerLink(grid, coordinator.terms), folder, progress)
        elif any(files.values()):
            raise InputError("test and public: are a deployed server's files, so set sites=true")
        else:
            _require_bundled_data(manifest.data.path, source)
            experiment = Experiment(manifest, device, source)
            run_rounds(experiment, GridEngine(grid, manifest), folder, progress)
    result = Result(folder.path)
    print(closing_summary(result), flush=True)
    if result.status != "completed":
        raise RunError(f"the run {result.status}")


def _require_bundled_data(data: Path | None, source: str) -> None:
    if data and data.is_relative_to(BUNDLE) and not data.exists():
        raise InputError(f"{source}: data.path: Flower bundles no data, so give an absolute path")


def _new_folder(run_id: int) -> Path:
    return user_data_path("fedrobust") / "runs" / f"{datetime.now():%Y%m%d-%H%M%S}-{run_id}"


def _absolute(key: str, context: Context) -> Path | None:
    if not (text := str(context.run_config.get(key, ""))):
        return None
    if not (path := Path(text).expanduser()).is_absolute():
        raise InputError(f"{key}: {text!r} must be an absolute path under `flwr run`")
    return path

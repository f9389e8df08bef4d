"""`fedrobust serve` and `fedrobust join`."""

import logging
from functools import lru_cache

from fedrobust.core.config.user_code import load_reference
from fedrobust.core.data.files import naming
from fedrobust.core.runtime.errors import InputError
from fedrobust.deployment.certificates import Keys
from fedrobust.deployment.coordinator import Coordinator
from fedrobust.deployment.grpc_link import GrpcLink, attend
from fedrobust.deployment.names import site_name
from fedrobust.deployment.site import Site, SiteOptions
from fedrobust.federation.progress import Progress
from fedrobust.manifest.building import find_device
from fedrobust.storage.result import Result
from fedrobust.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


def serve(
    coordinator: Coordinator, address: str, keys: Keys | None, folder: RunFolder, progress: Progress
) -> Result:
    if not folder.holds_finished(coordinator.identity):
        link = GrpcLink(address, keys, coordinator.terms)
        with link.listening():
            log.info("listening on %s for %d sites", link.address, coordinator.terms.sites)
            coordinator.run(link, folder, progress)
    return Result(folder.path)


def join(address: str, identity: Keys | int, options: SiteOptions, patience: float) -> None:
    find_device(options.device)
    with naming(options.data):
        options.data.stat()
    for reference in options.code:
        try:
            load_reference(reference)
        except ValueError as error:
            raise InputError(f"--code: {error}") from None

    @lru_cache(maxsize=1)
    def prepare(briefing: bytes) -> Site:
        """Cached, so that the data and the model stay on the device over a reconnection."""
        site = Site(briefing, options)
        name, data, attack = site_name(site.id), site.dataset, site.manifest.attack
        log.info("%s has %d training and %d test samples", name, len(data.train), len(data.test))
        if attack and site.id in site.manifest.attackers:
            log.warning("the manifest has this site poison its batches, by %s", attack.name)
        return site

    attend(address, identity, prepare, patience)

"""What the server tells a site of the manifest, and what a site accepts of it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clients.attacks.data import DataAttack
from fedrobust.core.runtime.errors import InputError
from fedrobust.manifest.schema import Manifest

PROTOCOL = 1
MAX_BYTES = 1 << 21
SOURCE = "the server's manifest"
SECTIONS = ("seed", "rounds", "model", "clients", "attack", "evaluation")
DATA_KEYS = ("shape", "classes", "image_size", "normalize", "bounds", "public_size")


class Briefing(NamedTuple):
    manifest: Manifest
    client: int
    evaluates: bool

    def encoded(self) -> bytes:
        """It has neither the defence nor any of the server's folders."""
        manifest = self.manifest
        if not isinstance(manifest.attack, DataAttack):
            manifest = manifest.model_copy(update={"attack": None})
        short = {name: Path(name).name for name in manifest.references().values()}
        settings = _renamed(_for_sites(manifest.resolved()), short)
        fields = self._asdict() | {"manifest": settings, "protocol": PROTOCOL}
        return json.dumps(fields).encode()

    @classmethod
    def read(cls, message: bytes, code: Sequence[str]) -> Briefing:
        """`code` is all that the site's operator lets a manifest name.

        Validating a manifest imports what it names, so the names are checked before that.
        """
        try:
            fields = json.loads(message)
            if fields["protocol"] != PROTOCOL:
                raise InputError("the server's version of fedrobust does not match this one")
            settings = _for_sites(fields["manifest"])
            client, evaluates = int(fields["client"]), bool(fields["evaluates"])
            own = {Path(reference).name: reference for reference in code}
            for text in _texts(_without_class_names(settings)):
                if ":" in text and text not in own:
                    raise InputError(
                        f"{SOURCE} names the code {text!r:.100}; if you trust your own copy of "
                        "it, give that with --code, or as `code` in a SuperNode's config"
                    )
            settings = _renamed(settings, own)
        except InputError:
            raise
        except ValueError, LookupError, TypeError, RecursionError, OverflowError:
            raise InputError(f"{SOURCE} is unreadable") from None
        manifest = Manifest.parse(settings, SOURCE)
        if not 0 <= client < manifest.clients.count:
            raise InputError(f"{SOURCE} has no client {client}")
        return cls(manifest, client, evaluates)


def _for_sites(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nothing here says where data lies, or which of a table's columns to read."""
    data = {key: settings["data"][key] for key in DATA_KEYS}
    return {key: settings[key] for key in SECTIONS} | {"data": data}


def _without_class_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those are the only texts in which a colon does not name code."""
    attack = settings["attack"]
    if attack and attack["name"] in DataAttack.choices:
        attack = {**attack, "source": None, "target": None}
    return {**settings, "attack": attack, "data": {**settings["data"], "classes": None}}


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value

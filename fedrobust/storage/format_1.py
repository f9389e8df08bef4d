"""Reads what format 1 wrote as the current format has it. Nothing on disk changes."""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any


def counts_checksum(class_counts: Sequence[Sequence[int]]) -> str:
    """All that format 1 recorded of who holds each sample."""
    return f"{zlib.crc32(json.dumps(class_counts).encode()):08x}"


def migrated_summary(summary: dict[str, Any]) -> dict[str, Any]:
    if "inputs" in summary and "class_counts" in summary:
        summary["inputs"]["counts_checksum"] = counts_checksum(summary["class_counts"])
    done = summary.get("rounds_completed")
    if summary.get("status") == "completed" and done and summary.get("rounds_skipped") == done:
        summary |= {"status": "failed", "error": "every round was skipped"}
    return summary


def migrated_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """For one attacker among an even number of clients, `z: auto` was 0."""
    match settings:
        case {"attack": {"name": "alie", "z": "auto", "count": 1} as attack, "clients": clients}:
            if (clients["per_round"] or clients["count"]) % 2 == 0:
                attack["z"] = 0.0
    return settings


def attackers_of(summary: Mapping[str, Any], settings: Mapping[str, Any]) -> list[int]:
    """The first summaries did not list them."""
    if (recorded := summary.get("attackers")) is not None:
        return recorded
    if not (attack := settings.get("attack")):
        return []
    if attack["clients"] is not None:
        return sorted(attack["clients"])
    clients = settings["clients"]["count"]
    return list(range(clients - (1 if attack["count"] is None else attack["count"]), clients))

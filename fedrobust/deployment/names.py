"""A site's name, which its certificate or its registered key carries, gives its client id."""

import re

SITE_NAME = re.compile(r"site-(0|[1-9][0-9]{0,9})")


def site_name(client: int) -> str:
    return f"site-{client}"


def client_named(name: str, count: int) -> int | None:
    """None unless it names one of `count` clients."""
    match = SITE_NAME.fullmatch(name)
    return int(match[1]) if match and int(match[1]) < count else None

"""Whether Ray is there. It has no build for the newest Python, where all else works."""

import platform
from importlib.util import find_spec


def why_no_ray() -> str | None:
    if find_spec("ray"):
        return None
    return (
        f"Ray is not installed for Python {platform.python_version()} on {platform.system()}; it "
        "has no build for Python 3.15, nor for 3.14 on Windows. Install fedrobust under Python "
        "3.14 on Linux or macOS, or leave out the Ray options to run in process"
    )

"""The manifests that come with the package, which run by name."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def shipped_manifests() -> dict[str, Path]:
    """A wheel has them inside the package, and a checkout beside it."""
    parent = PACKAGE if (PACKAGE / "experiments").is_dir() else PACKAGE.parent
    return dict(sorted((path.stem, path) for path in parent.glob("experiments/*.yaml")))


def purpose(path: Path) -> str:
    """The comment that a shipped manifest opens with."""
    lines = path.read_text(encoding="utf-8").splitlines()
    heading = lines[: next(index for index, line in enumerate(lines) if line[:1] != "#")]
    return "\n".join(line.removeprefix("#") for line in heading)

from pathlib import Path

import pytest

from fedrobust import InputError
from fedrobust.reporting import output
from fedrobust.reporting.output import write_files

FIRST = {"report.html": b"page", "report/old.png": b"old", "report/kept.tex": b"table"}
SECOND = {"report.html": b"new page", "report/new.png": b"new"}


def contents():
    paths = (path for path in Path().rglob("[!.]*") if path.is_file())
    return {path.as_posix(): path.read_bytes() for path in paths}


def test_stale_files_go_but_the_users_files_and_edits_stay():
    write_files(Path(), FIRST)
    theirs = {"report/kept.tex": b"my edit", "report/mine.png": b"mine"}
    for name, content in theirs.items():
        Path(name).write_bytes(content)
    write_files(Path(), SECOND)
    assert contents() == SECOND | theirs


@pytest.mark.parametrize("earlier", [{}, FIRST])
def test_a_users_file_in_the_way_stops_everything(earlier):
    write_files(Path(), earlier)
    Path("report.html").write_text("my notes")
    before = contents()
    with pytest.raises(InputError, match=r"report\.html: .* move or delete it"):
        write_files(Path(), SECOND)
    assert contents() == before


def test_a_file_named_report_is_kept():
    Path("report").write_text("mine")
    with pytest.raises(InputError, match="report: the report cannot be written"):
        write_files(Path(), FIRST)
    assert contents() == {"report": b"mine"}


def test_a_report_cut_short_by_a_full_disk_is_cleared_up_by_the_next(monkeypatch):
    def fill_up(path, content, replace=output.replace_file):
        if path.name == "new.png":
            raise OSError(28, "No space left on device")
        replace(path, content)

    write_files(Path(), FIRST)
    with monkeypatch.context() as patch:
        patch.setattr(output, "replace_file", fill_up)
        with pytest.raises(InputError, match="No space left"):
            write_files(Path(), SECOND)
    write_files(Path(), {"report.html": b"third"})
    assert contents() == {"report.html": b"third"}

"""Tables, figures and a finding, from run folders. It loads neither torch nor the user's code."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fedrobust.reporting.rows import result_rows
from fedrobust.reporting.study import read_study

if TYPE_CHECKING:
    import pandas


class Report(NamedTuple):
    path: Path
    finding: list[str]
    """Paragraphs of plain text, which hold the user's labels unescaped."""


def write_report(folder: str | os.PathLike[str]) -> Report:
    from fedrobust.reporting.contents import PAGE, report_contents
    from fedrobust.reporting.output import write_files

    study = read_study(folder)
    files, finding = report_contents(study)
    write_files(study.folder, files)
    return Report(study.folder / PAGE, finding)


def report(folder: str | os.PathLike[str]) -> Path:
    """Write the report of a sweep, a run or a folder of runs, and give the path of its page."""
    return write_report(folder).path


def results(folder: str | os.PathLike[str]) -> pandas.DataFrame:
    """A row for each run, as in `results.csv`. Nothing is written."""
    import pandas

    return pandas.DataFrame(result_rows(read_study(folder)))

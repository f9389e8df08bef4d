"""Runs a command until standard input closes, then ends its whole process tree.

Usage: python guard.py SCRATCH_FOLDER COMMAND...

The pipe closes however the parent ends, SIGKILL included. Flower and Ray put their processes in
sessions of their own, so a signal to one group would not reach them all.
"""

import shutil
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

WATCH_SECONDS = 0.5


def descendants(known: set[psutil.Process]) -> set[psutil.Process]:
    """Those of `known` that still run, orphans too, and all that they have started."""
    found: set[psutil.Process] = set()
    for process in sorted(known, key=lambda process: process.pid):
        with suppress(psutil.NoSuchProcess):
            if process not in found and process.is_running():
                found |= {process, *process.children(recursive=True)}
    return found


def end(tree: set[psutil.Process]) -> None:
    """Freeze the tree before killing it, so that nothing can start a new process meanwhile."""
    frozen: set[psutil.Process] = set()
    while moving := descendants(tree | frozen) - frozen:
        for process in moving:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        frozen |= moving
    for process in frozen:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(frozen, timeout=2)


def main(scratch: str, *command: str) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    tree = {psutil.Process(child.pid)}
    parent = threading.Thread(target=sys.stdin.read, daemon=True)
    parent.start()
    while parent.is_alive():
        tree = descendants(tree)
        parent.join(WATCH_SECONDS)
        if tree and child.poll() is not None:
            end(tree)
    end(tree)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

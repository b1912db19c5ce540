"""Run a command and write its seconds and peak bytes to a file: stopwatch.py FILE COMMAND...

This is a process of its own because a child's peak memory starts from its parent's, and the
benchmark holds the whole feed.
"""

import os
import sys
import time
from pathlib import Path


def main(report: str, *command: str) -> int:
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - started
    unit = 1 if sys.platform == "darwin" else 1024
    Path(report).write_text(f"{seconds} {usage.ru_maxrss * unit}")
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

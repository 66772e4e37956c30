"""Measurement of a command's wall time and peak memory."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ABSA_EXECUTABLE = str(Path(sys.executable).with_name("absa"))


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_gigabytes: float
    """The maximum total proportional set size of the process tree, sampled once per second."""

    def __str__(self) -> str:
        if self.seconds > 5:
            return f"{self.seconds:.1f} s, {self.peak_gigabytes:.2f} GB"
        return f"{self.seconds:.1f} s"


def measure_command(*command: object) -> ResourceUsage:
    """Run `command` and return its resource usage. Exit with its output if it fails."""
    start_time = time.monotonic()
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        root_process = psutil.Process(process.pid)
        while process.returncode is None:
            try:
                process.wait(1)
            except subprocess.TimeoutExpired:
                with suppress(psutil.Error):
                    process_tree = [root_process, *root_process.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in process_tree))
        if process.returncode:
            output.seek(0)
            sys.exit(output.read())
    return ResourceUsage(time.monotonic() - start_time, peak_bytes / 1e9)

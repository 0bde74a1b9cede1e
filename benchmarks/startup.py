"""How soon the command answers, beside the import of torch."""

import subprocess
import sys
import time
from functools import partial

from harness import TRAINKIT, alternate, print_table, spread


def seconds(command, status=0):
    start = time.perf_counter()
    assert subprocess.run(command, capture_output=True).returncode == status
    return time.perf_counter() - start


if __name__ == "__main__":
    rivals = {
        "import torch": partial(seconds, [sys.executable, "-c", "import torch"]),
        "trainkit --help": partial(seconds, [*TRAINKIT, "--help"]),
        "a misspelt key": partial(seconds, [*TRAINKIT, "train", "+recipe=seq2seq", "trainer.max_stpes=1"], 2),
    }
    print_table(["", "seconds"], [(name, spread(times, 2)) for name, times in alternate(rivals, 5).items()])

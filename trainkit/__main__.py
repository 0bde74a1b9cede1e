import os
import sys

# `python -m` puts the working directory first on the path, where its files could pass for libraries.
if sys.path[0] == os.getcwd():  # noqa: PTH109 (pathlib itself could be one of them)
    del sys.path[0]

from trainkit.cli import run

run()

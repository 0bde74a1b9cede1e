"""`python benchmarks` lists the benchmarks, and `python benchmarks NAME ...` runs one."""

import ast
import runpy
import sys
from pathlib import Path

PARTS = {"__main__", "harness", "survey_inputs"}
SCRIPTS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.py")) if path.stem not in PARTS}

if len(sys.argv) > 1 and sys.argv[1] in SCRIPTS:
    runpy.run_path(str(SCRIPTS[sys.argv.pop(1)]), run_name="__main__")
else:
    print(__doc__, end="\n\n")
    for name, path in SCRIPTS.items():
        print(f"{name:20}{ast.get_docstring(ast.parse(path.read_text())).splitlines()[0]}")
    sys.exit(2 if sys.argv[1:] not in ([], ["--help"]) else 0)

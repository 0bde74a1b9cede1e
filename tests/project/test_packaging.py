import os
import subprocess
import sys
import zipfile
from pathlib import Path

import yaml

from helpers import ROOT, TINY, result


def test_a_wheel_built_from_the_sdist_works_outside_the_checkout():
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", "dist", ROOT], check=True, capture_output=True
    )
    zipfile.ZipFile(next(Path("dist").glob("*.whl"))).extractall("site")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)

    assert run("-c", "from trainkit.config.places import BUILT_IN; print(BUILT_IN)").endswith(
        "site/trainkit\n"
    )
    config = yaml.safe_load(run("-m", "trainkit", "train", "+recipe=seq2seq", "--cfg", "job"))
    assert config["data"]["sample"] == "cmudict"  # which only the recipe sets
    run("-m", "trainkit", "train", *TINY, "trainer.max_steps=1", "hydra.run.dir=run")
    assert result("run")["status"] == "finished"
    assert "mine.py" in run("-m", "trainkit", "new", "mine")
    assert {"cmudict.tsv.gz", "LICENSE", "py.typed"} <= {
        path.name for path in Path("site/trainkit").rglob("*")
    }

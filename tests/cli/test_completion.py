import os
import subprocess
from pathlib import Path

import pytest

from helpers import cli, run_process
from toy import TOY


def offered(line):
    """What bash would be offered for Tab at the end of this line."""
    asking = {"_ARGCOMPLETE": "1", "_ARGCOMPLETE_IFS": "\n", "_ARGCOMPLETE_STDOUT_FILENAME": "offers"}
    run_process(env=os.environ | asking | {"COMP_LINE": line, "COMP_POINT": str(len(line))})
    return sorted(Path("offers").read_text().split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("trainkit e", ["evaluate", "export"]),
        ("trainkit train +recipe=t", ["+recipe=translation"]),
        ("trainkit train +recipe=seq2seq model.wi", ["model.width="]),
        ("trainkit check optimizer=ad", ["optimizer=adafactor", "optimizer=adam", "optimizer=adamw"]),
        ("trainkit train trainer.precision=f", ["trainer.precision=fp16", "trainer.precision=fp32"]),
        ("trainkit train data.train=pa", ["data.train=pairs.csv"]),
        ("trainkit predict pa", ["pairs.csv"]),
        ("trainkit resume nowhere trainer.max_s", []),
    ],
)
def test_tab(line, expected):
    Path("pairs.csv").touch()
    assert offered(line) == expected


def test_a_stored_runs_keys_are_offered():
    cli("train", *TOY, "trainer.max_steps=1", "hydra.run.dir=run")
    assert offered("trainkit resume run model.dr") == ["model.dropout="]


def test_bash_takes_the_script():
    script = cli("completion", "bash").out + "\ncomplete -p trainkit"
    assert "argcomplete" in subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout

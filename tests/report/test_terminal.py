"""The live display on a real pseudo-terminal."""

import os
import pty
import select
import subprocess
from pathlib import Path

from helpers import COMMAND, result
from toy import TOY

MODEL = """
import os, time
from toy import Tagger

class Model(Tagger):
    def after_update(self):
        if self.clock.step == 2:
            breakpoint()
        if self.clock.step == 3:
            print("third step", flush=True)
            while not os.path.exists("closed"):
                time.sleep(0.01)
        if self.clock.step > 4:
            print("nobody reads this", flush=True)
"""


def read_until(terminal, mark):
    seen = b""
    while mark not in seen:
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 65536)
    return seen


def test_a_debugger_gets_the_terminal_and_the_run_outlives_it():
    Path("mine.py").write_text(MODEL)
    terminal, side = pty.openpty()
    settings = "model._target_=mine.Model", "trainer.max_steps=6", "trainer.log_every=1", "hydra.run.dir=run"
    streams = {"stdin": side, "stdout": side, "stderr": side}
    with subprocess.Popen(
        [*COMMAND, "train", *TOY[1:], *settings], env=os.environ | {"TERM": "xterm"}, **streams
    ) as process:
        try:
            os.close(side)
            seen = read_until(terminal, b"(Pdb)")
            hidden, shown = seen.index(b"\x1b[?25l"), seen.index(b"\x1b[?25h")  # the cursor
            assert hidden < shown < seen.index(b"after_update()")
            os.write(terminal, b"p self.clock.step * 111\ncontinue\n")
            seen = read_until(terminal, b"third step\r\n")
            assert b"222" in seen and b"step 2/6  train" in seen
            os.close(terminal)
            Path("closed").touch()
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert result("run")["status"] == "finished"

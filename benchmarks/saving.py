"""How long a checkpoint of Transformer-Base holds training up, and how long it takes to write."""

import tempfile
import time
from pathlib import Path

from trainkit.commands.assemble import assemble
from trainkit.config.compose import compose
from trainkit.config.schema import check
from trainkit.config.typed import Settings
from trainkit.engine.host import keep_freed_memory
from trainkit.engine.signals import Stop
from trainkit.engine.world import World
from trainkit.runs.directory import RunDirectory

from harness import print_table, spread

if __name__ == "__main__":
    settings = ["+recipe=translation", "model=transformer_base", "optimizer=adamw", "data.batch_tokens=128"]
    config, stalls, writes = check(compose(settings).draft), [], []
    with tempfile.TemporaryDirectory() as scratch:
        (run := RunDirectory(Path(scratch))).create(config)
        keep_freed_memory()
        loop = assemble(run, Settings.of(config), World(), Stop()).loop
        for _ in range(3):
            loop.update()
            start = time.perf_counter()
            loop.save()
            stalls.append(time.perf_counter() - start)
            loop.checkpoints.wait()
            writes.append(time.perf_counter() - start - stalls[-1])
        size = sum(file.stat().st_size for file in loop.checkpoints.path(3).iterdir())
    row = f"{size / 1e6:.0f}", spread(stalls, 2), spread(writes, 2)
    print_table(["checkpoint, MB", "training waits, s", "written behind it, s"], [row])

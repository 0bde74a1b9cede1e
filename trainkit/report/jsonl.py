"""metrics.jsonl, and the same rows in train.log."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import override

from trainkit.files import write_text
from trainkit.report.base import Reporter, Row, Start
from trainkit.report.text import listed, metrics_of

log = logging.LoggerAdapter(logging.getLogger(__name__), {"file_only": True})


def read_metrics(directory: Path) -> list[Row]:
    """A run's rows, without any line that a kill cut short."""
    rows = []
    with suppress(FileNotFoundError), (directory / "metrics.jsonl").open("rb") as file:
        for line in file:
            with suppress(ValueError):
                rows.append(json.loads(line))
    return rows


class MetricsFile(Reporter):
    @override
    def start(self, start: Start) -> None:
        self.path = start.directory / "metrics.jsonl"
        # Rows from after the checkpoint are about to be written again.
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in start.history))
        for name, fact in start.facts.items():
            log.info(f"{name}: {fact}")

    @override
    def record(self, row: Row) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        log.info(f"step {row['step']} {row['split']}  {listed(metrics_of(row))}")

    @override
    def close(self, result: Row) -> None:
        log.info(f"result: {json.dumps(result)}")

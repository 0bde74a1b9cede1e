"""metrics.jsonl, and the same rows in train.log."""

import json
import logging
from contextlib import suppress
from typing import override

from trainkit.files import write_text
from trainkit.report.base import Reporter, Row, Start
from trainkit.report.text import listed, metrics_of
from trainkit.runs.result import Result

log = logging.LoggerAdapter(logging.getLogger(__name__), {"file_only": True})


class MetricsFile(Reporter):
    @override
    def start(self, start: Start) -> None:
        path = start.directory / "metrics.jsonl"
        # Rows from after the checkpoint are about to be written again.
        write_text(path, "".join(json.dumps(row) + "\n" for row in start.history))
        self.file = path.open("a", buffering=1)  # It stays open, and so follows a run that is moved.
        for name, fact in start.facts.items():
            log.info(f"{name}: {fact}")

    @override
    def record(self, row: Row) -> None:
        self.file.write(json.dumps(row) + "\n")
        log.info(f"step {row['step']} {row['split']}  {listed(metrics_of(row))}")

    @override
    def close(self, result: Result) -> None:
        log.info(f"result: {json.dumps(result.plain())}")
        with suppress(OSError):  # A row that a full disk refused has been reported already.
            self.file.close()

"""TensorBoard: scalars, samples with any images and sound, exhibits, and one row of hparams for the run."""

import time
from pathlib import Path
from typing import Any, override

from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from trainkit.report.base import Reporter, Row, Start
from trainkit.report.exhibits import Prepared, aligned
from trainkit.report.text import one_line, tagged
from trainkit.runs.result import Result

TABLE_ROWS = 200


class _EventFile(RecordWriter):  # type: ignore[misc]
    """TensorBoard's own writer is a thread, which dies noisily if the run is moved or the disk is full."""

    def __init__(self, name: str) -> None:
        super().__init__(Path(name).open("ab"))  # noqa: SIM115 (`close` closes it)

    def add_event(self, event: Any) -> None:
        self.write(event.SerializeToString())


class TensorBoard(Reporter):
    @override
    def start(self, start: Start) -> None:
        folder = start.directory / "tensorboard"
        # Event files are read in the order of their names, which start with the time in whole seconds.
        if any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(1)
        # A step that was logged but not checkpointed is purged, so that a resumed curve does not double
        # back. The server ignores a run's first such event, so the first launch must write one too.
        self.writer = SummaryWriter(str(folder), purge_step=start.step + 1)
        events = self.writer._get_file_writer()
        events.close()
        events.event_writer = _EventFile(events.event_writer._file_name)
        self.monitor = start.ranking.monitor
        given = {key: value for key, value in start.settings.items() if value is not None}
        settings = {k: v if isinstance(v, bool | int | float) else str(v) for k, v in given.items()}
        # `add_hparams` would put these in a sub-run of their own. It would also fix the table's columns,
        # where TensorBoard, left to itself, shows first the settings in which runs differ.
        _, session, _ = hparams(settings, {})
        self.writer._get_file_writer().add_summary(session, start.step + 1)

    @override
    def record(self, row: Row) -> None:
        for tag, value in tagged(row).items():
            self.writer.add_scalar(tag, max(-3e38, min(value, 3e38)), row["step"])
        self.writer.flush()

    @override
    def samples(self, step: int, samples: list[Row]) -> None:
        # An indented block is the one piece of Markdown in which any text stays text.
        blocks = (
            "".join(
                f"    {key:<7}{one_line(sample[key], 2000)}\n"
                for key in ("input", "target", "output")
                if key in sample
            )
            for sample in samples
        )
        if samples:
            self.writer.add_text("samples", "\n".join(blocks), step)
        for number, sample in enumerate(samples, 1):
            if "_image" in sample:
                self.writer.add_image(f"samples/{number}/image", sample["_image"](), step, dataformats="HWC")
            if "_audio" in sample:
                wave, rate = sample["_audio"]()
                self.writer.add_audio(f"samples/{number}/audio", wave, step, rate)
        self.writer.flush()

    @override
    def exhibits(self, step: int, split: str, items: dict[str, Prepared]) -> None:
        for name, item in items.items():
            if isinstance(item, list):
                lines = aligned(item[:TABLE_ROWS], 200)
                self.writer.add_text(f"{split}/{name}", "".join(f"    {line}\n" for line in lines), step)
            else:
                self.writer.add_image(f"{split}/{name}", item, step, dataformats="HWC")
        self.writer.flush()

    @override
    def close(self, result: Result) -> None:
        for name, value in result.valid.items() if result.status in ("finished", "pruned") else ():
            # The table's metrics are in alphabetical order, and the monitored one should lead.
            self.record(
                {"split": "best" if name == self.monitor else "kept", "step": result.step, name: value}
            )
        self.writer.close()

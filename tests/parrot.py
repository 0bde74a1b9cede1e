"""A model whose output is its input, which shows what `predict` does to text on its way through."""

from pathlib import Path

import torch

from trainkit import InputError, Loss, TableData, Task


class Texts(TableData):
    inputs = ("text",)

    def example(self, row):
        return row["text"]

    def collate(self, examples):
        return examples


class Echo(Task):
    def __init__(self, prefix: str = "", needs_data: bool = False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.prefix, self.needs_data = prefix, needs_data

    def forward(self, batch):
        return Loss(self.weight**2 * sum(map(len, batch)), len(batch))

    def predict(self, batch):
        return [
            {"output": self.prefix + text, "length": torch.tensor(len(text)), "_own": 1} for text in batch
        ]

    def save(self, assets: Path):
        (assets / "users.txt").write_text("private")

    def redact(self, assets: Path):
        if self.needs_data:
            raise InputError("Add --with-data.")
        (assets / "users.txt").unlink(missing_ok=True)


class Talker(Echo):
    def predict(self, batch):
        segments = [
            {"start": 0.5, "end": 61.25, "text": "a <b>\n\nc"},
            {"start": 3599.9996, "end": 3601, "text": "d"},
        ]
        return [{"output": text, "segments": segments} for text in batch]

    def converse(self, turns):
        heard = []
        for turn in turns:
            heard.append(turn)
            yield iter(heard)


def settings(model="Echo", directory="run"):
    """The overrides that train one of these for two steps, on a table that this writes unless it is there."""
    if not Path("texts.csv").exists():
        Path("texts.csv").write_text("text\n" + "".join(f"{'a' * n}\n" for n in range(1, 41)))
    parts = f"model._target_=parrot.{model}", "data._target_=parrot.Texts", "data.train=texts.csv"
    place = [f"hydra.run.dir={directory}"] if directory else []
    return [*parts, "trainer.max_steps=2", "trainer.device=cpu", *place]

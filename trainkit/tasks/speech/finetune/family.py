"""What differs between Whisper and the CTC models: a `Codec` for the data, and a `Listener` for the task."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from trainkit.pretrained.base import Base
from trainkit.pretrained.networks import Head
from trainkit.task import Loss
from trainkit.tasks.speech.audio import Wave
from trainkit.tasks.speech.finetune.waves import Piece
from trainkit.tasks.speech.segments import Segment


@dataclass
class Lesson:
    """A clip that has a loss."""

    wave: Wave
    ids: list[int]
    chance: float = 0.5
    """Drawn from 0 to 1 in training, for a codec to use."""


class Codec:
    """Turns sound and text into what a network takes."""

    misfit: ClassVar[str]
    """What is wrong with the clips that `fits` refuses."""
    passes: ClassVar[int] = 5
    """Over a moderate amount of data, in a run that sets no length."""

    def __init__(self, base: Base, learned: dict[str, Any]) -> None:
        self.base, self.learned = base, learned

    @property
    def rate(self) -> int:
        return int(self.base.preprocessor.sampling_rate)

    @property
    def window(self) -> int | None:
        """The most frames of 10 ms that the network can take."""
        return None

    def fit(self, texts: list[str], waves: list[Wave], language: str | None) -> None:
        """Learn from training transcripts and a few clips. After `init_from`, `learned` has what it knew."""
        raise NotImplementedError

    def encode(self, text: str) -> list[int]:
        raise NotImplementedError

    def can_spell(self, text: str) -> bool:
        return True

    def fits(self, samples: int, ids: list[int]) -> bool:
        raise NotImplementedError

    def collate(self, lessons: list[Lesson]) -> Any:
        raise NotImplementedError

    def report(self) -> dict[str, str]:
        raise NotImplementedError


class Listener:
    """Runs a network. It holds no weights, so that they keep the names that transformers gave them."""

    head: ClassVar[Head]

    def configuration(self) -> dict[str, Any]:
        """Changes to the published one."""
        return {}

    def prepare(self, network: Any) -> None:
        """Called once the network is built."""

    def initialise(self, network: Any, files: list[Path]) -> None:
        """Called once the network has the published weights, which are in these files."""

    def loss(self, network: Any, batch: Any) -> Loss:
        raise NotImplementedError

    def hear(self, network: Any, pieces: list[Piece]) -> list[tuple[str, list[Segment]]]:
        """The text and the segments of each piece. Either all are whole recordings, or none is."""
        raise NotImplementedError

    def cost(self, piece: Piece) -> float:
        """The seconds of a training batch that take as much memory as hearing this piece does."""
        raise NotImplementedError

    def export(self, folder: Path) -> None:
        """Write what makes a pipeline of transformers transcribe as `hear` does."""

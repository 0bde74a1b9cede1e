import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from trainkit.tasks.speech.sample import RATE, WORDS, say
from trainkit.tasks.speech.transcripts import Transcribed


@pytest.fixture
def manifest():
    """Write clips and their manifest. A clip is a text to say, or a pair of a text and its samples."""

    def write(clips=WORDS, name="set/clips.jsonl"):
        path, random, lines = Path(name).absolute(), np.random.default_rng(0), []
        path.parent.mkdir(exist_ok=True)
        for number, clip in enumerate(clips):
            text, wave = (clip, say(clip, random)) if isinstance(clip, str) else clip
            soundfile.write(path.parent / f"{path.stem}{number}.wav", wave, RATE)
            lines.append(json.dumps({"key": number, "source": f"{path.stem}{number}.wav", "target": text}))
        path.write_text("\n".join(lines) + "\n")
        return path

    return write


@pytest.fixture
def fitted():
    def fit(train, kind=Transcribed, **keys):
        data = kind(**{"train": train, "valid": train} | keys)
        data.fit()
        return data

    return fit

"""Made-up abstracts, for a recipe that is given no data."""

import itertools
import json
import random
from pathlib import Path

from trainkit.data.cache import cached

# The field's name is a phrase that the text never holds.
FIELDS = {
    "information retrieval": ["query expansion", "relevance feedback", "web search", "document ranking"],
    "computer vision": ["object detection", "image segmentation", "optical flow", "pose estimation"],
    "databases": ["join ordering", "index selection", "transaction logging", "schema matching"],
    "networking": ["congestion control", "packet routing", "traffic shaping", "load balancing"],
    "security": ["intrusion detection", "access control", "malware analysis", "key exchange"],
}
METHODS = ["neural networks", "decision trees", "linear programming", "Markov chains", "Bloom filters"]
TITLES = ["{name}: {Task} with {method}", "{Task} by means of {method}", "Rethinking {task}"]
SENTENCES = [
    ["{Task} is slow in practice.", "Many systems depend on {task}.", "We study {task}."],
    ["We present {name}, which builds on {method}.", "Our system, {name}, applies {method} to it."],
    ["Unlike work on {other}, it needs no tuning.", "It may also suit {other}.", "Tests show clear gains."],
]


def sample_file() -> Path:
    return cached("abstracts-1", None, _write) / "abstracts.jsonl"


def _write(folder: Path) -> None:
    chance, lines = random.Random(0), []
    for syllables in itertools.product(["ba", "ko", "mi", "ra", "su", "te", "vo", "zi"], repeat=3):
        field, tasks = chance.choice(list(FIELDS.items()))
        task, other = chance.sample(tasks, 2)
        method, name = chance.choice(METHODS), "".join(syllables).title()
        parts = {"task": task, "Task": task.capitalize(), "other": other, "method": method, "name": name}
        title, *sentences = (chance.choice(forms).format(**parts) for forms in (TITLES, *SENTENCES))
        row = {"title": title, "abstract": " ".join(sentences), "keywords": [task, method, name, field]}
        lines.append(json.dumps(row) + "\n")
    (folder / "abstracts.jsonl").write_text("".join(lines))

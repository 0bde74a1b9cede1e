"""The manual names only keys and pages that exist."""

import re
from dataclasses import fields

import pytest

from trainkit.config.places import options
from trainkit.config.schema import kind_of
from trainkit.config.signatures import parameters
from trainkit.config.targets import locate
from trainkit.settings import Trainer

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILES = {"model.safetensors", "model.json", "model.py", "data.md", "model.md"}
OWN = {"model.hidden", "model.generate"}  # of the starter, and of transformers


@pytest.fixture(scope="module")
def keys():
    known = {f"trainer.{field.name}" for field in fields(Trainer)}
    for group in ("model", "data", "optimizer", "scheduler"):
        for path in options(f"conf/{group}").values():
            for target in re.findall(r"^_target_: ([\w.]+)", path.read_text(), re.MULTILINE):
                known |= {f"{group}.{name}" for name in parameters(locate(target, kind_of(group), group))}
    return known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_keys_and_links_exist(page, keys):
    text = page.read_text()
    named = set(re.findall(r"(?<![\w./-])(?:trainer|model|data|optimizer|scheduler)\.[a-z]\w*", text))
    assert not named - keys - FILES - OWN
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        headings = re.findall(r"^#+ (.*)", target.read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_key_of_a_model_or_data_is_documented(keys):
    text = "".join(page.read_text() for page in PAGES)
    ours = {key for key in keys if key.startswith(("model.", "data."))} - {"model.data", "model.assets"}
    assert not [key for key in ours if key not in text and f"`{key.partition('.')[2]}`" not in text]


def test_every_trainer_key_is_documented():
    text = (ROOT / "docs/configuration.md").read_text()
    assert not [field.name for field in fields(Trainer) if f"`trainer.{field.name}`" not in text]

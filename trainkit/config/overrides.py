"""Command-line overrides in Hydra's grammar, made safe for paths and free text."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from trainkit.config.places import GROUPS
from trainkit.errors import InputError

FILES = ("data.train", "data.valid", "data.test", "data.items")
PATHS = ("init_from", "like", "hydra.run.dir", "hydra.sweep.dir", *FILES)
FORM = re.compile(r"(\+{0,2}|~)([\w$@./-]+)(?:=(.*))?", re.DOTALL)
HUGE = re.compile(r"[^'\"]*?\d{100}")  # before any quote mark
SET_NAME = re.compile(r"([{,]\s*[\w-]+:)")

# Setting one of these on the command line replaces the other.
RIVALS = (("trainer.max_steps", "trainer.max_epochs"), ("data.batch_size", "data.batch_tokens"))


@dataclass(frozen=True)
class Override:
    argument: str
    key: str
    text: str
    """The value as it was typed."""

    @classmethod
    def parse(cls, argument: str) -> Override:
        match = FORM.fullmatch(argument)
        if not match or (match[3] is None and match[1] != "~"):
            raise InputError(f"Expected key=value, such as +recipe=seq2seq or seed=1, not {argument!r}.")
        if HUGE.match(match[3] or ""):  # Python can neither print such a number nor make a float of it.
            raise InputError(f"{match[2]} is given a number that is too large. If it is text, quote it.")
        return cls(argument, match[2], match[3] or "")

    @property
    def deletes(self) -> bool:
        return self.argument.startswith("~")

    @property
    def picks_option(self) -> bool:
        return self.key in (*GROUPS, "recipe") or "/" in self.key or "@" in self.key

    @property
    def takes_paths(self) -> bool:
        """A named set does too, as in data.valid.news."""
        return self.key in PATHS or self.key.rpartition(".")[0] in FILES

    @cached_property
    def value(self) -> Any:
        if self.deletes:
            return None
        if self.takes_paths and self.text != "null" and not self.text.startswith(("'", '"')):
            return self._paths()
        try:
            parsed = OverridesParser.create().parse_override(f"key={self.text}")
        except HydraException:  # Beyond Hydra's grammar, so it is text.
            return self.text
        if parsed.is_sweep_override():
            raise InputError(
                f"{self.argument} gives several values. Add -m to sweep over them, "
                f"or quote them to mean one text: {self.key}=\"'{self.text}'\""
            )
        value = parsed.value()
        return self.text if isinstance(value, str) and not self.text.startswith(("'", '"')) else value

    def for_hydra(self) -> str:
        """Adds the key if it is absent: keys are checked against classes, not against what YAML lists."""
        if self.deletes or (self.picks_option and self.key not in (*GROUPS, "recipe")):
            return self.argument
        if self.picks_option:  # in quotes, or Hydra would take a name such as 101 for a number
            prefix = "+" if self.key == "recipe" else ""
            return f"{prefix}{self.key}={_written(self.text)}"
        return f"{'' if self.key.startswith('hydra.run') else '++'}{self.key}={_written(self.value)}"

    def _paths(self) -> Any:
        if self.text.startswith("[") and self.text.endswith("]"):
            text = self.text
        elif self.key in FILES and self.text.startswith("{") and self.text.endswith("}"):
            text = SET_NAME.sub(r"\1 ", self.text)  # YAML needs a space there, and Hydra does not.
        else:
            return self.text
        try:
            return yaml.load(text, yaml.BaseLoader)  # which reads every scalar as text
        except yaml.YAMLError:
            raise InputError(f"{self.argument}: put each path of the list in quotes.") from None


def displaced(overrides: list[Override]) -> list[str]:
    """The keys that these overrides replace by setting their rivals."""
    typed = {override.key for override in overrides}
    chosen = {o.key for o in overrides if o.key in sum(RIVALS, ()) and o.value is not None}
    pairs = (pair for rivals in RIVALS for pair in (rivals, rivals[::-1]))
    return [other for one, other in pairs if one in chosen and other not in typed]


def _written(value: Any) -> str:
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value)

"""An event log as a data set."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, override

import numpy as np
from pydantic import PositiveInt

from trainkit.data.base import Data, Examples, SplitName
from trainkit.data.mixing import NamedSets
from trainkit.data.paths import Files, Sets, find_files, listed
from trainkit.data.splits import changed_fields
from trainkit.data.tables import Cell, Column
from trainkit.errors import InputError
from trainkit.tasks.recommend import facts, inputs
from trainkit.tasks.recommend.batches import Batch, Example, Histories, query_batch, training_batch
from trainkit.tasks.recommend.catalogue import Catalogue, read_catalogue
from trainkit.tasks.recommend.ids import in_id_order
from trainkit.tasks.recommend.log import Ids, Log, Role, combine
from trainkit.tasks.recommend.reading import Layout, Source, read_log
from trainkit.tasks.recommend.sample import sample
from trainkit.tasks.recommend.times import parse_cut

log = logging.getLogger(__name__)

ROLES = {"valid": Role.VALID, "test": Role.TEST}
NOTHING_TO_SCORE = (
    f"{inputs.NO_LOG} Give data.test=FILE, a log of whole histories. "
    f"To score the run's own splits, {inputs.WITH_LOG}."
)
type Cut = int | float | str | None


class Events(Data):
    """The keys are described in conf/data/events.yaml. A run keeps the whole log, which `redact` removes."""

    fixed: ClassVar[tuple[str, ...]] = (
        "train",
        "items",
        "items_key",
        "text",
        "core",
        "valid_from",
        "test_from",
        "max_length",
    )
    joined_batches = 8

    def __init__(
        self,
        train: Files | None = None,
        valid: Files | Sets | None = None,
        test: Files | Sets | None = None,
        user: Column = "user_id",
        item: Column = "item_id",
        time: Column = "timestamp",
        time_format: str | None = None,
        encoding: str = "utf-8",
        items: Files | None = None,
        items_key: Column | None = None,
        text: list[Column] | Column | None = None,
        core: PositiveInt = 1,
        valid_from: Cut = None,
        test_from: Cut = None,
        mask_seen: bool | Literal["auto"] = True,
        candidates: PositiveInt | None = None,
        max_length: PositiveInt = 50,
        by_user: bool = False,
        batch_size: PositiveInt | None = None,
        batch_tokens: PositiveInt | None = 2048,
        weights: list[float] | None = None,
        folds: int | None = None,
        fold: int = 0,
    ) -> None:
        super().__init__(batch_size, batch_tokens)
        self.train, self.items, self.core = train, items, core
        self.later = {"valid": valid, "test": test}
        self.cuts = {"valid": valid_from, "test": test_from}
        self.layout = Layout(user, item, time, time_format, encoding, items_key, text)
        self.masking, self.candidates = mask_seen, candidates
        self.max_length, self.by_user = max_length, by_user
        self.span = max_length  # targets in a training example
        self.log: Log
        self.titles: list[str] = []
        for name, files in self.later.items():
            if files and self.cuts[name] is not None:
                raise InputError(f"Set data.{name} or data.{name}_from, not both.")
        if weights or folds or fold:
            raise InputError(
                "An event log is split by user and time, and takes no data.weights or data.folds. "
                "To validate on other periods, set data.valid_from and data.test_from."
            )
        if valid_from is not None and test_from is None and not test:
            raise InputError("data.valid_from needs data.test_from, the time at which validation ends.")

    @property
    def ids(self) -> list[str]:
        """The catalogue. An item's number is its place here."""
        return self.log.items

    @property
    def mask_seen(self) -> bool:
        return not self.learned.get("repeats") if self.masking == "auto" else self.masking

    @cached_property
    def counts(self) -> Ids:
        """Each item's training events."""
        if "counts" in self.learned:  # of an export without the log
            return np.pad(self.learned["counts"], (0, len(self.ids) - len(self.learned["counts"])))
        return np.bincount(self.log.what[self.log.role == Role.TRAIN], minlength=len(self.ids))

    @override
    def check_new_run(self) -> None:
        if not self.train and (given := self._keys_for_own_files()):
            raise InputError(f"data.{given[0]} is set, but data.train is not. Set it to your log of events.")

    @override
    def fit(self) -> None:
        if not self.train:
            log.info("Training on a small generated sample. Set data.train to use your own events.")
        domains = {source.name: self._read(source) for source in self._sources()}
        logs = {name: events for name, (events, _) in domains.items()}
        self.log = combine(logs) if len(logs) > 1 else next(iter(logs.values()))
        rows = [table.get(item, ("", "")) for events, table in domains.values() for item in events.items]
        self._describe([title for title, _ in rows], [text for _, text in rows])
        sizes = [len(events.items) for events in logs.values()]
        self.learned["domains"] = np.cumsum([0, *sizes[:-1]]).tolist()  # the first item of each
        self.learned["items"] = len(self.ids)
        self.learned["catalogue"] = facts.catalogue_name(self.ids, self.titles)
        self.learned["repeats"] = facts.repeats_matter(self.log)
        self.learned["year_first"] = self.layout.year_first
        self.learned["facts"] = facts.announce(self.log, self.mask_seen)

    @override
    def inherit(self, assets: Path) -> None:
        self.fit()  # The catalogue is always this log's own.

    @override
    def save(self, assets: Path) -> None:
        super().save(assets)
        self.log.save(assets)
        (assets / "titles.json").write_text(json.dumps(self.titles))

    @override
    def load(self, assets: Path) -> None:
        super().load(assets)
        self.log = Log.load(assets)
        self.titles = json.loads((assets / "titles.json").read_bytes())
        # Later files' dates must be read by the rule that the stored log's were.
        self.layout = replace(self.layout, year_first=self.learned.get("year_first", False))

    def redact(self, assets: Path) -> None:
        """Of the log, leave only the catalogue and how often each item was trained on."""
        if not self.log.users:
            return
        Log.load(assets).without_users().save(assets)
        counts = self.counts[: self.learned["items"]].tolist()
        own_files = [self.log.digest(role) for name, role in ROLES.items() if self.later[name]]
        (assets / "data.json").write_text(
            json.dumps(self.learned | {"counts": counts, "own_files": own_files})
        )

    @override
    def suitable_steps(self, epoch: int) -> int:
        return max(14 * epoch, 100)  # With more passes, a sparse log is learned by heart.

    @override
    def files(self) -> list[Path]:
        named = self.train, *self.later.values(), self.items
        return [path for files in named if files for path in find_files(listed(files))]

    @override
    def overlap(self) -> dict[str, int]:
        return {name: self.log.trained_on(role) for name, role in ROLES.items() if role in self.log.role}

    @override
    def report(self) -> dict[str, str]:
        seen = "masked" if self.mask_seen else "may be recommended again"
        return {**self.learned["facts"], "seen items": seen}

    @override
    def split(self, name: SplitName) -> Examples | None:
        if name == "train":
            return Histories.covering(self.log.training(), self.max_length, self.span)
        files = self.later[name]  # `evaluate` may name other files than the run did.
        if not self.log.users and not any(self.later.values()):
            raise InputError(NOTHING_TO_SCORE)
        if not files:
            ends = self.log.targets(ROLES[name])
            return Histories(name, self.log, ends, self.max_length) if len(ends) else None
        if isinstance(files, dict):
            return NamedSets({label: self._held_out(name, some) for label, some in files.items()})
        return self._held_out(name, files)

    def _held_out(self, name: SplitName, files: Files) -> Histories:
        role = ROLES[name]
        events = read_log(find_files(files), self.layout, role, after=self.log)
        if not self.log.users:
            # The run's own held-out files continue its log, and would score differently without it.
            if events.digest(role) in self.learned["own_files"]:
                raise InputError(NOTHING_TO_SCORE)
            log.warning(inputs.OWN_HISTORIES)
        facts.check_targets(name, events, self.log, role)
        return Histories(name, events, events.targets(role), self.max_length)

    @override
    def collate(self, examples: list[Example]) -> Batch:
        if examples[0].purpose == "train":
            return training_batch(examples, self.max_length)
        bounds = np.array([*self.learned["domains"], len(self.ids)])
        return query_batch(examples, self.max_length, bounds, self.mask_seen, self.candidates)

    @override
    def read_inputs(self, path: Path) -> Iterator[Any]:
        return inputs.read(path, self.layout, self.log)

    @override
    def input_rows(self, path: Path) -> Iterator[dict[str, Cell]] | None:
        return inputs.rows(path, self.layout)

    @override
    def encode(self, inputs: list[Any]) -> Examples:
        return self._encoder.encode(inputs)

    @cached_property
    def _encoder(self) -> inputs.Encoder:
        return inputs.Encoder(self.log, self.max_length, self.by_user)

    def _keys_for_own_files(self) -> list[str]:
        """The keys that are set and that the sample has no use for."""
        files = [key for key, value in {"items": self.items, **self.later}.items() if value]
        return files + changed_fields(self.layout, Layout())

    def _sources(self) -> Sequence[Source]:
        if not self.train:
            return [sample("films")]
        return [Source("", find_files(self.train), find_files(self.items or []), self.layout)]

    def _read(self, source: Source) -> tuple[Log, Catalogue]:
        events = read_log(source.events, source.layout, Role.TRAIN)
        catalogue = read_catalogue(source.items, source.layout, events.items)
        unseen = catalogue.keys() - set(events.items)
        if self.core > 1:
            before, events = len(events.who), events.core(self.core)
            if not len(events.who):
                raise InputError(f"data.core={self.core} leaves none of the {before:,} events. Lower it.")
            log.info(f"data.core={self.core} kept {len(events.who):,} of {before:,} events.")
        for name, files in self.later.items():
            for some in filter(None, files.values() if isinstance(files, dict) else [files]):
                events.seal()  # before the next set's targets take the place of the last one's
                events = read_log(find_files(some), self.layout, ROLES[name], after=events)
        self._hold_out(events)
        logged = {events.items[item] for item in np.flatnonzero(np.bincount(events.what))}
        if source.items:
            facts.check_coverage(logged, catalogue, source.items[0])
        return events.renumbered(in_id_order(self._recommendable(logged, unseen))), catalogue

    def _hold_out(self, events: Log) -> None:
        times = events.when[events.role == Role.TRAIN]
        for name in ("test", "valid"):
            if self.cuts[name] is not None:
                self._cut(events, name, times)
        events.seal()
        given = [name for name in ROLES if self.later[name] or self.cuts[name] is not None]
        if not given:
            events.hold_out_last(Role.TEST, Role.VALID)
        elif "valid" not in given:
            events.hold_out_last(Role.VALID)

    def _cut(self, events: Log, name: str, times: Any) -> None:
        key, value = f"data.{name}_from", str(self.cuts[name])
        events.hold_out_from(ROLES[name], parse_cut(key, value, times))
        if not len(events.targets(ROLES[name])) or not (events.role == Role.TRAIN).any():
            raise InputError(
                f"{key}={value} leaves one side empty. Times run from {times.min()} to {times.max()} "
                "(dates count as Unix seconds), and data.valid_from must come before data.test_from."
            )

    def _recommendable(self, logged: set[str], unseen: set[str]) -> set[str]:
        """An item with no events has nothing to be known by."""
        return logged

    def _describe(self, titles: list[str], texts: list[str]) -> None:
        self.titles = titles if any(titles) else []

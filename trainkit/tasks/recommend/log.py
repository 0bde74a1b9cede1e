"""Every event, in flat arrays sorted by user and time, each marked with what it may be used for."""

import json
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from trainkit.tasks.recommend.times import Times

type Ids = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]

ARRAYS = ("who", "what", "when", "role")


class Role(IntEnum):
    TRAIN = 0
    VALID = 1  # a validation target
    TEST = 2
    CONTEXT = 3  # only ever part of a later target's history


@dataclass
class Log:
    users: list[str]
    items: list[str]
    who: Ids  # (events,) places in `users`
    what: Ids  # (events,) places in `items`
    when: Times
    role: NDArray[np.uint8]

    @classmethod
    def of(cls, users: list[str], items: list[str], who: Ids, what: Ids, when: Times, role: Role) -> Log:
        return cls(users, items, who, what, when, np.full(len(who), role, np.uint8))._sorted()

    @classmethod
    def load(cls, folder: Path) -> Log:
        ids, arrays = json.loads((folder / "ids.json").read_bytes()), load_file(folder / "log.safetensors")
        return cls(ids["users"], ids["items"], *(arrays[name] for name in ARRAYS))

    def save(self, folder: Path) -> None:
        (folder / "ids.json").write_text(json.dumps({"users": self.users, "items": self.items}))
        save_file({name: getattr(self, name) for name in ARRAYS}, folder / "log.safetensors")

    @cached_property
    def offsets(self) -> Ids:
        """User `u` has the events from `offsets[u]` up to `offsets[u + 1]`."""
        return np.searchsorted(self.who, np.arange(len(self.users) + 1, dtype=self.who.dtype))

    def select(self, rows: Ids | Mask) -> Log:
        return replace(self, **{name: getattr(self, name)[rows] for name in ARRAYS})

    def training(self) -> Log:
        return self.select(self.role == Role.TRAIN)

    def last(self) -> Ids:
        """The last event of each user who has any."""
        return self.offsets[1:][np.diff(self.offsets) > 0] - 1

    def targets(self, role: Role) -> Ids:
        """The events of a split, but for any that is its user's first and so has no history."""
        rows = np.flatnonzero(self.role == role)
        return rows[rows > self.offsets[self.who[rows]]]

    def core(self, k: int) -> Log:
        """The largest part in which every user and every item has at least `k` events."""
        log = self
        while True:
            keep = (np.bincount(log.who) >= k)[log.who] & (np.bincount(log.what) >= k)[log.what]
            if keep.all():
                return log
            log = log.select(keep)

    def renumbered(self, items: list[str]) -> Log:
        """With `items` as the catalogue, and without the users who have no events."""
        place = {item: number for number, item in enumerate(items)}
        what = np.array([place.get(item, -1) for item in self.items], np.int32)[self.what]
        active = np.diff(self.offsets) > 0
        users = [user for user, keep in zip(self.users, active, strict=True) if keep]
        return Log(users, items, (active.cumsum(dtype=np.int32) - 1)[self.who], what, self.when, self.role)

    def followed_by(self, later: Log, role: Role) -> Log:
        """Add events that are numbered alike, each user's last as a target. One in both logs counts once."""
        targets, known, added = later.last(), self.keys(), later.keys()
        fresh = ~np.isin(added, known)
        fresh[targets] = True
        later.role[targets] = role
        parts = self.select(~np.isin(known, added[targets])), later.select(fresh)
        parts[0].role[parts[0].role == role] = Role.CONTEXT
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in ARRAYS}
        return Log(later.users, later.items, **joined)._sorted()

    def hold_out_last(self, *roles: Role) -> None:
        """Give the roles to each user's last training events, latest first, if there are three or more."""
        rows = np.flatnonzero(self.role == Role.TRAIN)
        counts = np.bincount(self.who[rows])
        for back, role in enumerate(roles, 1):
            self.role[rows[counts.cumsum()[counts >= 3] - back]] = role

    def hold_out_from(self, role: Role, time: Any) -> None:
        self.role[(self.role == Role.TRAIN) & (self.when >= time)] = role

    def seal(self) -> None:
        """Keep out of training whatever a user did after a target."""
        is_target = (self.role == Role.VALID) | (self.role == Role.TEST)
        before = np.pad(is_target.cumsum(dtype=np.int32), (1, 0))
        self.role[(self.role == Role.TRAIN) & (before[:-1] > before[self.offsets][self.who])] = Role.CONTEXT

    def tied(self) -> float:
        """The share of events at the same time as the user's previous one."""
        tied = (self.who[1:] == self.who[:-1]) & (self.when[1:] == self.when[:-1])
        return float(tied.sum() / len(self.who))

    def repeats(self) -> Mask:
        """Which events name an item that their user has had before."""
        _, first = np.unique(self.who.astype(np.int64) * len(self.items) + self.what, return_index=True)
        repeats = np.ones(len(self.who), bool)
        repeats[first] = False
        return repeats

    def trained_on(self, role: Role) -> int:
        """How many of a split's targets have the user, item and time of a training event."""
        hashes = self._hashes()
        return int(np.isin(hashes[self.targets(role)], hashes[self.role == Role.TRAIN]).sum())

    def _hashes(self) -> NDArray[np.int64]:
        pairs = self.who.astype(np.int64) << 32 | self.what
        return pairs * 0x5851F42D4C957F2D + self.when.astype(np.float64).view(np.int64)

    def _sorted(self) -> Log:
        return self.select(np.lexsort((self.when, self.who)))  # It is stable, so ties keep their file order.

    def keys(self) -> NDArray[np.int64]:
        """A 64-bit hash for each event, which also counts the equal events before it."""
        keys = self._hashes()
        order = np.argsort(keys, kind="stable")
        keys[order] += (np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])) * 0x14057B7EF767814F
        return keys


def in_id_order(ids: set[str]) -> list[str]:
    """Numbers by value. The order of a file's rows then has no effect on an item's number."""
    return sorted(ids, key=lambda name: (len(name), name))


def combine(logs: dict[str, Log]) -> Log:
    """Several domains as one log. Their ids may clash, so each gets its domain's name in front."""
    users: list[str] = []
    items: list[str] = []
    parts = []
    for name, log in logs.items():
        parts.append((log.who + len(users), log.what + len(items), log.when, log.role))
        users += [f"{name}/{user}" for user in log.users]
        items += [f"{name}/{item}" for item in log.items]
    return Log(users, items, *map(np.concatenate, zip(*parts, strict=True)))

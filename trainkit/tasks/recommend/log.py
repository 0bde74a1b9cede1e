"""Every event, in flat arrays sorted by user and time, each marked with what it may be used for."""

import hashlib
import json
import logging
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from trainkit.errors import plural
from trainkit.tasks.recommend.times import Times

logger = logging.getLogger(__name__)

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

    def in_order(self, remainders: Times) -> Log:
        """Sorted, and without copies. `remainders` holds what `when` was too coarse for."""
        order = np.lexsort((remainders, self.when, self.who))  # It is stable, so ties keep their file order.
        log, remainders = self.select(order), remainders[order]
        tied = log._ties() & (remainders[1:] == remainders[:-1])
        moments = np.pad((~tied).cumsum(), (1, 0))
        suspects = np.flatnonzero(np.pad(tied, (1, 0)) | np.pad(tied, (0, 1)))
        _, firsts = np.unique(moments[suspects] * len(log.items) + log.what[suspects], return_index=True)
        keep = np.ones(len(order), bool)
        keep[np.delete(suspects, firsts)] = False
        if copies := int((~keep).sum()):
            logger.info(f"Left out {plural(copies, 'row')} with the user, item and time of an earlier one.")
        return log.select(keep)

    def without_users(self) -> Log:
        """The catalogue alone."""
        return replace(self.select(np.zeros(0, int)), users=[])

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
        order = np.lexsort((joined["when"], joined["who"]))
        return Log(later.users, later.items, **joined).select(order)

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
        return float(self._ties().sum() / len(self.who))

    def _ties(self) -> Mask:
        return (self.who[1:] == self.who[:-1]) & (self.when[1:] == self.when[:-1])

    def repeats(self) -> Mask:
        """Which events name an item that their user has had before."""
        _, first = np.unique(self.who.astype(np.int64) * len(self.items) + self.what, return_index=True)
        repeats = np.ones(len(self.who), bool)
        repeats[first] = False
        return repeats

    def trained_on(self, role: Role) -> int:
        """How many of a split's targets have the user, item and time of a training event."""
        keys = self.keys()
        return int(np.isin(keys[self.targets(role)], keys[self.role == Role.TRAIN]).sum())

    def digest(self, role: Role) -> str:
        """Recognises a split's events again, whatever their users' numbers."""
        rows = self.role == role
        parts = self.what[rows], self.when[rows]
        return hashlib.sha256(np.sort(np.array(parts, np.float64)).tobytes()).hexdigest()

    def keys(self) -> NDArray[np.int64]:
        """A 64-bit hash for each event, which is the same whether its time is an integer or a float."""
        pairs, whole = self.who.astype(np.int64) << 32 | self.what, self.when.astype(np.int64)
        return pairs * 0x5851F42D4C957F2D + whole + (self.when - whole).astype(np.float64).view(np.int64)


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

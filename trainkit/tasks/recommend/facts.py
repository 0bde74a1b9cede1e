"""What a user should hear about a log before trusting a score."""

import hashlib
import json
import logging
from pathlib import Path

import numpy as np

from trainkit.errors import InputError
from trainkit.tasks.recommend.catalogue import Catalogue
from trainkit.tasks.recommend.ids import in_id_order
from trainkit.tasks.recommend.log import Log, Role

log = logging.getLogger(__name__)

MANY = 0.05


def repeats_matter(events: Log) -> bool:
    """Whether users often come back to an item. The test's targets have no say."""
    repeats = events.repeats()
    splits = (events.targets(role) for role in (Role.TRAIN, Role.VALID))
    return any(repeats[targets].sum() > MANY * len(targets) for targets in splits)


def announce(events: Log, mask_seen: bool) -> dict[str, str]:
    if not (np.bincount(events.who[events.role == Role.TRAIN]) > 1).any():
        raise InputError(
            "No user has two events to train on, so there is no next item to learn. "
            "Check that data.user names the users' column."
        )
    targets = np.concatenate([events.targets(Role.VALID), events.targets(Role.TEST)])
    repeats = events.repeats()[targets].sum() / max(1, len(targets))
    facts = {
        "events": f"{len(events.who):,} by {len(events.users):,} users over {len(events.items):,} items",
        "tied times": f"{events.tied():.1%} of events, kept in file order",
        "repeats": f"{repeats:.1%} of targets",
    }
    log.info(" ".join(f"{name.capitalize()}: {fact}." for name, fact in facts.items()))
    if left := len(events.users) - len(np.unique(events.who[targets])):
        log.info(f"{left:,} users have no held-out event with a history before it, and are not scored.")
    if repeats > MANY and mask_seen:
        log.warning(
            f"{repeats:.0%} of targets repeat an item from the user's history. Seen items are masked, so "
            "each counts as a miss. To recommend items again, set data.mask_seen=false."
        )
    if not mask_seen:
        log.info("Items that a user has had may be recommended again. data.mask_seen=true hides them.")
    return facts


def check_targets(name: str, events: Log, fitted: Log, role: Role) -> None:
    """`events` is the log that the model was fitted on, followed by the files of a split."""
    targets = events.targets(role)
    if not len(targets):
        raise InputError(f"data.{name} has nothing to score: no user's last event has another before it.")
    if unknown := (events.what[targets] >= len(fitted.items)).sum():
        log.warning(
            f"{unknown:,} targets in data.{name} are not in the model's catalogue, and count as misses."
        )
    if leaked := np.isin(events.keys()[targets], fitted.keys()[fitted.role == Role.TRAIN]).sum():
        log.warning(
            f"{leaked:,} of {len(targets):,} targets in data.{name} were trained on, so scores are inflated."
        )


def check_coverage(logged: set[str], catalogue: Catalogue, path: Path) -> None:
    missing = in_id_order(logged - catalogue.keys())
    if len(missing) == len(logged):
        raise InputError(
            f"{path} has none of the log's items. The log has ids such as {missing[0]!r}, "
            f"and the catalogue such as {next(iter(catalogue))!r}."
        )
    if missing:
        log.warning(
            f"{path.name} lacks {len(missing):,} of the log's {len(logged):,} items, such as {missing[0]!r}."
        )


def catalogue_name(ids: list[str], titles: list[str]) -> str:
    return "catalogue_" + hashlib.sha256(json.dumps([ids, titles]).encode()).hexdigest()[:10]

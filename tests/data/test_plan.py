import math
import tracemalloc
from collections import Counter
from itertools import groupby

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainkit.data.base import Data
from trainkit.data.plan import TOGETHER, BatchPlan, VastPlan

pairs = st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=1, max_size=200).map(np.array)


def epoch(plan, number):
    return [plan[number * len(plan) + place].tolist() for place in range(len(plan))]


@given(pairs, st.none() | st.integers(1, 20), st.integers(1, 2000), st.integers(0, 3))
def test_every_example_comes_once_within_the_budget(lengths, size, tokens, number):
    batches = epoch(BatchPlan(len(lengths), lengths, size, tokens), number)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for batch in batches:
        assert 1 <= len(batch) <= (size or len(lengths))
        assert len(batch) == 1 or len(batch) * lengths[batch].max() <= tokens


def test_a_batch_is_a_function_of_seed_and_number():
    lengths = np.random.default_rng(0).integers(1, 40, 500)
    walked, sought, other = (BatchPlan(500, lengths, None, 200, seed) for seed in (1, 1, 2))
    epochs = [epoch(walked, number) for number in range(3)]
    assert epoch(sought, 2) == epochs[2]
    assert sorted(map(sorted, epochs[0])) != sorted(map(sorted, epochs[1]))
    assert epoch(other, 0) not in epochs  # which `seed + epoch` would fail


def test_little_of_a_batch_is_padding():
    lengths = np.random.default_rng(0).integers(5, 500, 20_000)
    padded = sum(
        len(batch) * lengths[batch].max() for batch in epoch(BatchPlan(20_000, lengths, None, 4000), 0)
    )
    assert lengths.sum() / padded > 0.95


@given(st.lists(st.integers(1, 90), min_size=1, max_size=400), st.integers(90, 2000), st.integers(1, 8))
def test_joined_batches_keep_the_order_and_their_share_of_memory(lengths, tokens, joined):
    plan = BatchPlan(len(lengths), np.array(lengths), None, tokens)
    batches = plan.in_order(joined)
    assert np.concatenate(batches).tolist() == np.concatenate(plan.in_order()).tolist()
    assert all(np.array(lengths)[batch].sum() <= joined * tokens for batch in batches)
    assert len(batches) < len(plan) or joined == 1 or len(plan) == 1 or len(lengths) > 128


def test_batches_that_are_not_padded_mix_lengths_unless_tokens_could_bind():
    lengths = np.repeat([2, 50], 40)
    free, bound = (BatchPlan(80, lengths, 8, tokens, pads=False) for tokens in (400, 399))
    assert all(len(free[number]) == 8 for number in range(len(free)))
    assert any(np.ptp(lengths[free[number]]) for number in range(len(free)))
    assert not any(np.ptp(lengths[bound[number]]) for number in range(len(bound)))


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 3))
def test_a_vast_plan_has_every_example_once_in_an_epoch(count, size, number):
    batches = epoch(VastPlan(count, size), number)
    assert sorted(np.concatenate(batches)) == list(range(count))
    assert {len(batch) for batch in batches[:-1]} <= {size}


def test_a_billion_examples_are_shuffled_in_no_memory():
    class Vast(Data):
        vast = True

    tracemalloc.start()
    plan = BatchPlan.of(range(10**9), Vast(batch_size=1000))
    first, again = plan[0], plan[len(plan)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7
    assert np.histogram(first, 10, (0, 10**9))[0].min() > 60
    assert not set(first) & set(again)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60).map(np.array), st.integers(0, 3))
def test_examples_of_a_group_come_once_and_in_a_row(groups, seed):
    [order] = epoch(BatchPlan(len(groups), None, len(groups), None, seed, groups=groups), 0)
    assert sorted(order) == list(range(len(groups)))
    runs = Counter(group for group, _ in groupby(groups[order]))
    assert all(runs[group] <= math.ceil(size / TOGETHER) for group, size in Counter(groups).items())


def test_a_large_group_does_not_fill_batches():
    groups = np.arange(800) % 10
    batches = epoch(BatchPlan(800, None, 32, None, groups=groups), 0)
    assert min(len(set(groups[batch])) for batch in batches) > 3

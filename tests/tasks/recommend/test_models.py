import math

import pytest
import torch
from torch.nn import functional as F

from trainkit.tasks.recommend import interests
from trainkit.tasks.recommend.batches import Example
from trainkit.tasks.recommend.capsules import Adaptor, Router
from trainkit.tasks.recommend.interests import MultiInterest, balance
from trainkit.tasks.recommend.sasrec import SASRec
from trainkit.tasks.recommend.text_data import Domains, TextEvents

LOG = "abcdefgh hgfab cacadbe dexy"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def text_events(events, table):
    items = table([(item, f"{item * 3} thing") for item in "abcdefghxyz"], "items.csv", ("item_id", "title"))
    return events(LOG, TextEvents, items=items, encoder="hashed")


def lively(model):
    """Weights large enough for a mistake to show."""
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


def training_examples(data):
    examples = data.split("train")
    return [examples[n] for n in range(len(examples))]


def plain_loss(model, example):
    """The cross-entropy of each prefix on its own, against soft targets."""
    total = 0
    for n, target in enumerate(example.targets):
        history = example.history[: n + 1]
        query = model.history_vectors(model.data.collate([Example("train", history, history[:0])]))
        hidden = [item for item in history if item != target and model.data.mask_seen]
        later = example.targets[n : n + 4].tolist()
        weights = torch.tensor([1, *(model.lookahead / 2**step for step in range(3))])[: len(later)]
        for table, mean_part in zip(model.item_vectors().chunk(2, 1), query[0, 0].chunk(2), strict=True):
            logits = table @ mean_part * 2
            normaliser = logits[[item for item in range(len(logits)) if item not in hidden]].logsumexp(0)
            total += (normaliser - weights @ logits[later] / weights.sum()) / 2
    return total


@pytest.mark.parametrize("mask_seen", [True, False])
@pytest.mark.parametrize("lookahead", [0, 0.3])
@pytest.mark.parametrize(("negatives", "tolerance"), [("all", 1e-4), (200_000, 0.03)])
def test_sasrec_loss_and_gradient_equal_the_plain_ones(events, mask_seen, lookahead, negatives, tolerance):
    data = events(LOG, mask_seen=mask_seen)
    model = lively(SASRec(data, width=8, feedforward=8, lookahead=lookahead, negatives=negatives))
    examples = training_examples(data)
    loss = model(data.collate(examples * 11))  # enough rows for there to be filler
    pair = loss.total / 11, sum(plain_loss(model, example) for example in examples)
    actual, expected = ((total, *torch.autograd.grad(total, list(model.parameters()))) for total in pair)
    assert loss.count == 12 * 11
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def test_sampled_negatives_follow_the_step_and_not_the_slice(events):
    data = events(LOG)
    model, examples = lively(SASRec(data, width=8, negatives=4)), training_examples(data)
    whole = model(data.collate(examples)).total
    torch.testing.assert_close(whole, sum(model(data.collate([example])).total for example in examples))
    model.clock.seed += 1
    assert model(data.collate(examples)).total != whole


def test_transitions_add_the_counts_of_training_events_alone(events):
    data = events(LOG, mask_seen=False)
    model, trained = lively(SASRec(data, width=8, top_k=10)), [items[:-2] for items in LOG.split()]
    histories = ["hgfedcbaca", "y", "a"]
    batch = data.collate(data.encode([" ".join(history) for history in histories]))
    scores = []
    for model.transitions in (0, 2):
        scores.append([dict(zip(r["items"], r["scores"], strict=True)) for r in model.predict(batch)])

    def followed(a, b):
        gaps = (
            n
            for items in trained
            for n in range(1, 5)
            for pair in zip(items, items[n:], strict=False)
            if pair == (a, b)
        )
        return sum(0.7 ** (n - 1) for n in gaps) * 8 / math.sqrt("".join(trained).count(a) + 1)

    for history, plain, boosted in zip(histories, *scores, strict=True):
        for item in data.ids:
            count = sum(0.6**age * followed(seen, item) for age, seen in enumerate(history[::-1][:8]))
            assert boosted[item] - plain[item] == pytest.approx(2 * math.log1p(count), abs=2e-4)


@pytest.mark.parametrize("kind", [SASRec, MultiInterest])
def test_sampling_every_item_equals_full_ranking(text_events, kind):
    model, losses = lively(kind(text_events, width=8)), []
    for text_events.candidates in (None, 11):
        losses.append(model(text_events.collate([text_events.split("test")[n] for n in range(4)])))
    torch.testing.assert_close(losses[0].total, losses[1].total)
    assert losses[0].sums["mrr@10"] == losses[1].sums["sampled_mrr@10"]


@pytest.mark.parametrize("kind", [SASRec, MultiInterest])
def test_padding_changes_no_prediction(text_events, kind):
    model = lively(kind(text_events, width=8))
    examples = text_events.encode(["a", "b c d e f g", "x y", "h h a"])
    for example, together in zip(examples, model.predict(text_events.collate(examples)), strict=True):
        (alone,) = model.predict(text_events.collate([example]))
        assert alone["scores"] == pytest.approx(together["scores"], abs=2e-4)


def test_the_adaptor_mixes_experts_that_subtract_and_project():
    adaptor, text = lively(Adaptor(6, 4, experts=3, dropout=0)), torch.randn(5, 6)
    experts = zip(adaptor.biases, adaptor.projections.weight.split(4), strict=True)
    outputs = torch.stack([(text - bias) @ weight.T for bias, weight in experts], 1)
    torch.testing.assert_close(adaptor(text), (adaptor.gate(text).softmax(1)[..., None] * outputs).sum(1))
    assert not torch.equal(adaptor.train()(text), adaptor(text))


def test_routing_equals_a_plain_loop_over_the_active_interests():
    router, (items, states) = lively(Router(8, 6, rounds=3, max_length=4)), torch.randn(2, 4, 8)
    ages = torch.tensor([2, 1, 0, 0])
    routing = router(items[None], states[None], ages[None], torch.tensor([[True, True, True, False]]), None)

    items, states = items[:3], states[:3]
    active = (items @ router.interests.weight.T).argmax(1).unique()
    gates = items @ router.interests.weight[active].T
    attention = router.attention(states + router.ages(ages[:3])).softmax(0)
    for _ in range(3):
        sums = (gates.softmax(1) * attention).T @ states
        lengths = sums.norm(dim=1, keepdim=True)
        capsules = lengths**2 / (1 + lengths**2) * sums / lengths
        gates = gates + states @ capsules.T
    assert len(active) > 1
    assert routing.active[0].nonzero().flatten().tolist() == active.tolist()
    torch.testing.assert_close(routing.capsules[0, active], capsules)


def test_balance_is_least_when_items_spread_evenly():
    assert balance(50 * torch.eye(4)[[0, 1, 2, 3, 0]], torch.arange(5) < 4) == pytest.approx(1)
    assert balance(50 * torch.eye(4)[[0, 0, 0, 0]], torch.ones(4, dtype=torch.bool)) == pytest.approx(4)


@pytest.mark.parametrize("negatives", ["all", "batch"])
def test_next_item_loss_uses_the_scores_that_rank(text_events, negatives):
    weights = {"balance": 0.5, "separation": 2, "consistency": 3}
    model = lively(MultiInterest(text_events, width=8, negatives=negatives, **weights))
    examples = training_examples(text_events)
    batch, targets = text_events.collate(examples), [int(example.targets[0]) for example in examples]
    rivals = list(range(11)) if negatives == "all" else sorted(set(targets))
    scores = (model.history_vectors(batch) @ model.item_vectors()[rivals].T).amax(1)
    expected = F.cross_entropy(scores, torch.tensor([rivals.index(t) for t in targets]), reduction="sum")
    loss = model(batch)
    torch.testing.assert_close(loss.sums["next_item_loss"][0], expected)
    rest = sum(weight * loss.sums[f"{name}_loss"][0] for name, weight in weights.items())
    torch.testing.assert_close(loss.total, expected + rest)


@pytest.mark.parametrize("negatives", ["all", "batch"])
def test_the_spare_places_that_save_a_gpu_from_waiting_change_nothing(text_events, monkeypatch, negatives):
    model = lively(MultiInterest(text_events, width=8, negatives=negatives, consistency=1, masked_share=0.5))
    batch, found = text_events.collate(training_examples(text_events)), []
    for at_most in (interests._at_most, lambda _, bound: bound):
        monkeypatch.setattr(interests, "_at_most", at_most)
        torch.manual_seed(0)
        total = model(batch).total
        found.append((total, torch.autograd.grad(total, list(model.parameters()), materialize_grads=True)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_pretraining_sees_no_held_out_event_and_keeps_domains_apart(table):
    logs = [
        table([("u", item, n) for n, item in enumerate(items)], f"{items}.csv")
        for items in ("abcde", "edcba")
    ]
    catalogue = table([(item, item) for item in "abcdez"], "items.csv", ("item_id", "title"))
    data = Domains(train=logs, items=[catalogue, catalogue], encoder="hashed", candidates=50)
    data.fit()
    batch = data.collate(training_examples(data))
    used = {data.ids[item] for item in [*batch.items, *batch.following[batch.last]]}
    assert used == {"abcde/a", "abcde/b", "abcde/c", "edcba/e", "edcba/d", "edcba/c"}
    assert data.split("test") is None
    negatives = data.collate([data.split("valid")[1]]).candidates[0]
    assert {data.ids[item] for item in negatives[negatives >= 0]} == {"edcba/a", "edcba/z"}

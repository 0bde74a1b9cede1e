import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainkit.errors import RunError
from trainkit.tasks.recommend import ranking
from trainkit.tasks.recommend.ranking import Popularity, Recommender

ITEMS = "abcdefgh"


class Fixed(Recommender):
    """Gives every history the same scores."""

    def __init__(self, data, scores, **keys):
        super().__init__(data, **keys)
        self.scores = torch.tensor(scores, dtype=torch.float32)

    def history_vectors(self, batch):
        return torch.ones(len(batch.last), 1, 1)

    def item_vectors(self, items=None):
        return self.scores[... if items is None else items][..., None]


def batch_of(data, split="test"):
    examples = data.split(split)
    return data.collate([examples[n] for n in range(len(examples))])


def measured(model):
    return {name: float(total) / count for name, (total, count) in model(batch_of(model.data)).sums.items()}


def predicted(model, *lines):
    return model.predict(model.data.collate(model.data.encode(list(lines))))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text(ITEMS, min_size=3, max_size=6), max_size=6),
    st.lists(st.integers(0, 4), min_size=8, max_size=8),
    st.booleans(),
    st.sampled_from([None, 50]),
)
def test_metrics_follow_their_formulas(events, monkeypatch, histories, scores, mask_seen, candidates):
    """With more candidates than items, sampled ranking is full ranking under other names."""
    monkeypatch.setattr(ranking, "SCORES", 1)
    monkeypatch.setattr(ranking, "ROWS", 2)
    histories, score = [ITEMS, *histories], dict(zip(ITEMS, scores, strict=True))
    ranks = []
    for *seen, target in histories:
        allowed = [item for item in ITEMS if not (mask_seen and item in seen)]
        ranks.append(sum(score[item] >= score[target] for item in allowed) if target in allowed else math.inf)
    data = events(" ".join(histories), mask_seen=mask_seen, candidates=candidates, max_length=2)
    actual = measured(Fixed(data, scores, ks=[1, 3, 100]))
    prefix = "sampled_" if candidates else ""
    for name, gain in {
        "recall": lambda r: 1,
        "ndcg": lambda r: 1 / math.log2(r + 1),
        "mrr": lambda r: 1 / r,
    }.items():
        for k in (1, 3, 100):
            expected = sum(gain(rank) for rank in ranks if rank <= k) / len(ranks)
            assert actual[f"{prefix}{name}@{k}"] == pytest.approx(expected)
    assert ("ndcg@3" in actual) == (candidates is None)
    assert actual["seen_masked"] == mask_seen


def test_scoring_all_items_alike_earns_nothing(events):
    assert measured(Fixed(events("abcd efgh"), [0] * 8, ks=4))["recall@4"] == 0


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_scores_that_are_not_finite_are_an_error(events, bad):
    model = Fixed(events("abcd"), [0, bad, 1, 2])
    with pytest.raises(RunError, match="NaN"):
        measured(model)
    with pytest.raises(RunError, match="NaN"):
        predicted(model, "a")


def test_negatives_are_distinct_unseen_and_the_same_every_time(events):
    data = events("abcd efgh ijklmnopqrstuvwx", candidates=10)
    batch = batch_of(data)
    assert torch.equal(batch.candidates, batch_of(data).candidates)
    for row, history in zip(batch.candidates.tolist(), ["abcd", "efgh", "ijklmnopqrstuvwx"], strict=True):
        drawn = [data.ids[item] for item in row if item >= 0]
        assert len(set(drawn)) == len(drawn) == min(10, 24 - len(history))
        assert not set(drawn) & set(history)


def test_popularity_counts_training_events_and_breaks_ties_by_id(events):
    model = Popularity(events("dcxy dbxy daxy"))
    (record,) = predicted(model, "")
    assert record["items"] == list("dabcxy")
    assert record["scores"][0] == pytest.approx(math.log(4 / 13), abs=1e-4)


def test_popularity_stands_beside_a_model_on_test_alone(events):
    data = events("abcd bcda cadb aefg")
    model = Fixed(data, range(7))
    assert measured(model)["popularity_ndcg@10"] == measured(Popularity(data))["ndcg@10"]
    assert measured(model)["popularity_ndcg@10"] != measured(model)["ndcg@10"]
    assert "popularity_ndcg@10" not in model(batch_of(data, "valid")).sums


@pytest.mark.parametrize(("mask_seen", "output"), [(True, "c a"), (False, "d c b a")])
def test_prediction_shares_the_mask_and_survives_a_large_k(events, mask_seen, output):
    model = Fixed(events("abcd", mask_seen=mask_seen, max_length=1), range(4), top_k=1000)
    assert [record["output"] for record in predicted(model, "d b", "d, b")] == [output, output]


def test_unknown_histories_get_popular_items(events):
    known, unknown, empty = predicted(Fixed(events("abcd acbd"), range(4)), "zz a", "zz yy", "")
    assert (known["output"], known["unknown"]) == ("d c b", ["zz"])
    assert "fallback" not in known
    assert unknown["output"] == empty["output"] == "a b c d"
    assert unknown["fallback"] == "popularity"

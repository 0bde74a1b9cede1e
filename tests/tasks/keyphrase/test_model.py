"""The generator against the direct formulation, torch's own layers, and itself in other batches."""

import runpy

import pytest
import torch
from torch import nn

from trainkit.engine.device import Device
from trainkit.nn.loss import CHUNK
from trainkit.nn.packing import Packing
from trainkit.tasks.keyphrase.documents import Document
from trainkit.tasks.keyphrase.encoders import RecurrentEncoder
from trainkit.tasks.keyphrase.examples import SEPARATOR
from trainkit.tasks.keyphrase.graph import GraphLayer
from trainkit.tasks.keyphrase.model import Generator, Search

from helpers import ROOT

direct_loss = runpy.run_path(str(ROOT / "benchmarks/peers/keyphrase_direct.py"))["direct_loss"]

PUBLISHED = {"encoder": "gru", "features": False, "hints": False, "tied": False, "reference_layers": 2}
VARIANTS = {
    "default": ({}, {}),
    "published": ({"targets": "one2seq", "reference_abstracts": True}, PUBLISHED),
    "no copying": ({}, {"copy": False}),
    "no references": ({"references": 0}, {}),
    "baseline": ({"targets": "one2seq", "references": 0}, {"copy": False, "graph": False, **PUBLISHED}),
}
ODD = [
    Document("", "Qwerty", "zxcv qwerty", ["qwerty zxcv", "unheard"]),  # like no training document
    Document("", "", "", []),
]


@pytest.fixture(params=VARIANTS)
def case(request, fitted):
    data_settings, model_settings = VARIANTS[request.param]
    data = fitted(vocab_size=60, **data_settings)
    torch.manual_seed(0)
    model = Generator(data, embedding=12, width=16, heads=2, beam=3, **model_settings).eval()
    examples = [data.split("train")[index] for index in range(12)] + list(data.encode(ODD))
    if data.references:  # One with a reference fewer than the rest.
        found = data.retrieved(data.training_rows.corpus)[0].copy()
        found["similarity"][-1] = 0
        examples.append(data.maker(data.training_rows.corpus.documents[0], found))
    return data, model, examples


def test_the_loss_and_its_gradients_are_those_of_the_direct_formulation(case, monkeypatch):
    monkeypatch.setitem(CHUNK, "cpu", 1)  # so that there are several chunks
    data, model, examples = case
    batch = data.collate(examples)
    assert (batch.targets.ids >= len(model.vocabulary)).any()
    losses = model(batch).total, direct_loss(model, batch)
    assert losses[0].isfinite()
    torch.testing.assert_close(*losses)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in losses)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_a_batch_changes_no_loss_and_no_phrase(case):
    data, model, examples = case
    model.thresholds = 0, 0
    alone = [data.collate([example]) for example in examples]
    together = data.collate(examples)
    torch.testing.assert_close(model(together).total, sum(model(batch).total for batch in alone))
    outputs = [record["output"] for record in model.predict(together)]
    assert outputs == [model.predict(batch)[0]["output"] for batch in alone]


@torch.no_grad()
def test_search_sees_the_distribution_that_training_does(case):
    data, model, examples = case
    for example in examples[-4:]:
        example.targets = example.targets[-1:]
        batch, size = data.collate([example]), len(model.vocabulary) + len(example.extra_words)
        search, token, total = Search(model, model.encode(batch), size), torch.tensor([SEPARATOR]), 0
        for word in example.targets[0]:
            options = search.step(token)[0]
            assert options.exp().sum() == pytest.approx(1, abs=1e-5)
            token = torch.tensor([word if model.decoder.switch or word < len(model.vocabulary) else 1])
            total -= options[token[0]]
        torch.testing.assert_close(total, model(batch).total)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_it_trains_and_predicts_in_bfloat16(case, device):
    data, model, examples = case
    expected = model(data.collate(examples)).total.item()
    batch = Device(torch.device(device), "bf16").move(data.collate(examples))
    with torch.autocast(device, torch.bfloat16):
        assert model.to(device)(batch).total.item() == pytest.approx(expected, rel=0.02)
        with torch.no_grad():
            assert len(model.predict(batch)) == len(examples)
        loss = model.train()(batch).total
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_forward_pass_reads_no_value(case):
    """Tensors on the meta device have none, so whatever would wait for a GPU fails here."""
    data, model, examples = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())  # which knows no such device
        batch = Device(torch.device("meta"), "fp32").move(data.collate(examples[:2]))
        assert model.to("meta")(batch).total.is_meta


def test_the_recurrent_encoder_is_torchs_bidirectional_gru():
    torch.manual_seed(0)
    ours, theirs = RecurrentEncoder(4, 6, 2), nn.GRU(4, 3, 2, bidirectional=True)
    for layer in range(2):
        for gru, suffix in ((ours.forwards[layer], ""), (ours.backwards[layer], "_reverse")):
            for name, parameter in gru.named_parameters():
                parameter.data = getattr(theirs, f"{name[:-1]}{layer}{suffix}").data
    texts = [torch.randn(length, 4) for length in (5, 1, 3)]
    states, vectors = ours(torch.cat(texts), Packing.of([5, 1, 3]))
    for row, text in enumerate(texts):
        expected, finals = theirs(text)
        torch.testing.assert_close(states[row, : len(text)], expected)
        torch.testing.assert_close(vectors[row], finals[-2:].flatten())


def test_a_graph_layer_is_its_formula_node_by_node():
    torch.manual_seed(0)
    layer, receivers, senders = GraphLayer(6, 2, 0.0), torch.randn(3, 6), torch.randn(4, 6)
    edges = torch.tensor([[1, 0, 10, 4], [0, 0, 0, 0], [0, 7, 0, 0]])
    for node, row, actual in zip(
        receivers, edges, layer(receivers[None], senders[None], edges[None])[0], strict=True
    ):
        linked = senders[row > 0]
        scores = layer.receiver(node) + layer.sender(linked) + layer.edge(layer.edges(row[row > 0]))
        weights = nn.functional.leaky_relu(scores).softmax(0).repeat_interleave(3, dim=1)
        x = node + nn.functional.elu((weights * layer.value(linked)).sum(0))
        torch.testing.assert_close(actual, layer.norm(x + layer.feedforward(x)))

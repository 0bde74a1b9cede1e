import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from trainkit.errors import RunError
from trainkit.nn.packing import Packing
from trainkit.tasks.speech.ctc import BLANK, Recogniser
from trainkit.tasks.speech.data import Audio
from trainkit.tasks.speech.data2vec import Data2Vec, mask_spans
from trainkit.tasks.speech.encoder import Frames, Subsampling
from trainkit.tasks.speech.transcripts import Batch

from helpers import cli, weights

SIZE = {"layers": 3, "width": 16, "feedforward": 24, "heads": 2}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def clips_of(*lengths):
    return [(3 * torch.randn(length, 40)).half().numpy() for length in lengths]


def pretrainer(steps=100, **keys):
    data = Audio()
    data.learned = {"rate": 8000, "bands": 40}
    model = Data2Vec(data, **SIZE | keys)
    model.clock.total_steps = steps
    return model


def test_subsampling_is_two_strided_convolutions():
    module, features = Subsampling(40, 16), torch.randn(1, 52, 40)
    x = features[0].T
    for layer, taps in [(module.first, 4), (module.second, 3)]:
        x = F.conv1d(x.relu() if taps == 3 else x, layer.weight.view(16, taps, -1).mT, layer.bias, stride=2)
    torch.testing.assert_close(module(features, Packing.of([12])), module.norm(x.T))


@given(st.lists(st.integers(1, 300), min_size=2, max_size=5))
def test_padding_changes_no_clips_output_or_target(lengths):
    model, clips = pretrainer().eval(), clips_of(*lengths)

    def outputs(clips):
        frames = Frames.of(clips)
        x = model.embed(frames)
        both = torch.cat([model.context(x, frames.packing), model.targets(x, frames.packing)], dim=1)
        return both[frames.packing.real]

    alone = torch.cat([outputs([clip]) for clip in clips])
    torch.testing.assert_close(outputs(clips), alone, atol=1e-3, rtol=0)


def test_padding_changes_no_gradient():
    model, clips = pretrainer().eval(), clips_of(500, 3, 77)
    weights = model.subsampling.first.weight, model.context.convolutions[0].depthwise.weight

    def gradient(clips):
        frames = Frames.of(clips)
        total = model.context(model.embed(frames), frames.packing)[frames.packing.real, 0].sum()
        return torch.autograd.grad(total, weights)

    alone = [sum(parts) for parts in zip(*(gradient([clip]) for clip in clips), strict=True)]
    torch.testing.assert_close(list(gradient(clips)), alone, atol=1e-4, rtol=1e-4)


def test_the_published_masking_hides_49_percent_in_spans_of_ten():
    masked = mask_spans(torch.ones(200, 750, dtype=torch.bool), 0.65, 10)
    assert masked.float().mean() == pytest.approx(0.49, abs=0.01)
    runs = [len(list(run)) for row in masked.tolist() for hidden, run in itertools.groupby(row) if hidden]
    assert min(runs) == 10


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 12))
def test_every_clip_is_masked_and_no_padding_is(lengths, span):
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    masked = mask_spans(real, 0.65, span)
    assert masked.any(1).all() and not (masked & ~real).any()


@pytest.mark.parametrize("beta", [0, 0.25])
def test_the_loss_is_the_papers(monkeypatch, beta):
    model, frames = pretrainer(top_layers=2, dropout=0, smooth_l1=beta).eval(), Frames.of(clips_of(80))
    hidden, packing = torch.arange(20) % 3 == 0, frames.packing
    monkeypatch.setattr("trainkit.tasks.speech.data2vec.mask_spans", lambda *_: hidden[None])
    for parameter in model.teacher.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    x = features = model.embed(frames)
    outputs = []
    for convolution, layer in zip(model.teacher.convolutions, model.teacher.layers, strict=True):
        x = convolution(x, packing)
        x = x + layer.attention(layer.norms[0](x), packing)
        outputs.append(layer.feedforward(layer.norms[1](x)))
        x = x + outputs[-1]
    targets = sum(F.instance_norm(output.T[None])[0].T for output in outputs[1:])[hidden] / 2
    masked = features.clone()
    masked[hidden] = model.mask_vector
    predictions = model.regression(model.context(masked, packing))[hidden]
    errors = (predictions - targets).square()
    if beta:
        errors = torch.where(errors < beta**2, errors / (2 * beta), errors.sqrt() - beta / 2)
    loss = model(frames)
    assert loss.count == 7 and loss.total.item() == pytest.approx(errors.sum().item() / 4, rel=1e-4)
    for name, values in [("target_std", targets), ("prediction_std", predictions)]:
        assert loss.sums[name][0] / 7 == pytest.approx(values.std(0, correction=0).mean().item(), rel=1e-4)


def test_the_teacher_starts_as_the_student_and_moves_once_an_update():
    model = pretrainer(decay=(0.9, 0.9)).train()
    student, teacher = model.context.norm.bias.data.fill_(1), model.teacher.norm.bias
    model.before_epoch()
    student.fill_(2)
    model(Frames.of(clips_of(80))).total.backward()
    assert teacher.tolist() == [1] * 16 and teacher.grad is None and not model.teacher.training
    model.clock.step = 1
    model.after_update()
    model.before_epoch()
    assert teacher.tolist() == pytest.approx([1.1] * 16)


def test_the_decay_is_the_published_one_and_lower_in_a_short_run():
    def decay(step, steps):
        model = pretrainer(steps)
        model.clock.step = step
        return model.teacher_decay()

    published = [decay(step, 400_000) for step in (0, 15_000, 30_000, 400_000)]
    assert published == pytest.approx([0.999, 0.99945, 0.9999, 0.9999], abs=1e-9)
    assert [decay(0, 4000), decay(300, 4000)] == pytest.approx([0.99, 0.999], abs=1e-4)


@pytest.mark.parametrize(("part", "name"), [("teacher", "targets"), ("regression", "predictions")])
def test_a_collapse_stops_the_run_after_its_warm_up(part, name):
    model, frames = pretrainer(1000, decay=(0.99999, 0.99999)), Frames.of(clips_of(80))
    for parameter in model.get_submodule(part).parameters():
        parameter.data.zero_()
    with pytest.raises(RunError, match=f"collapsed.*of the {name}.*optimizer.lr"):
        for model.clock.step in range(1, 100):
            model(frames)
            model.after_update()
    assert model.clock.step == 50


def test_the_ctc_loss_is_the_sum_over_every_alignment(manifest, fitted):
    model, frames = Recogniser(fitted(manifest()), **SIZE).eval(), Frames.of(clips_of(16, 8))
    expected = 0
    for rows, ids in zip(model.log_probabilities(frames).split([4, 2]), ([5, 5], [6]), strict=True):
        paths = itertools.product([BLANK, 5, 6], repeat=len(rows))
        right = [path for path in paths if [u for u, _ in itertools.groupby(path) if u != BLANK] == ids]
        expected -= math.log(sum(rows[range(len(rows)), path].sum().exp().item() for path in right))
    loss = model(Batch([], frames, torch.tensor([5, 5, 6]), (2, 1)))
    assert loss.count == 3 and loss.total.item() == pytest.approx(expected, rel=1e-5)


def test_a_frozen_start_trains_only_the_output_layer(manifest, fitted):
    data = fitted(manifest())
    model, batch = Recogniser(data, freeze_steps=0.1, **SIZE), data.collate([data.split("train")[0]])
    model.clock.total_steps = 100
    for step, count in [(9, 2), (10, len(list(model.parameters())))]:
        model.clock.step = step
        model(batch).total.backward()
        assert sum(parameter.grad is not None for parameter in model.parameters()) == count


def test_a_freeze_of_one_point_zero_is_the_whole_run(manifest):
    arguments = "+recipe=speech_ctc", f"data.train={manifest()}", "model.freeze_steps=1.0", "model.layers=1"
    for count in (1, 4):
        cli(
            "train", *arguments, f"trainer.max_steps={count}", "trainer.ema=null", f"hydra.run.dir=run{count}"
        )
    short, long = weights("run1"), weights("run4")
    assert {name for name in short if not torch.equal(short[name], long[name])} == {
        "output_weight",
        "output_bias",
    }


def test_a_training_pass_never_reads_a_value_back_from_its_device(manifest, fitted):
    """Tensors on the meta device have no values, so reading one, or mixing in a CPU tensor, fails."""
    frames, distortions = Frames.of(clips_of(80, 33)), {"warp": 0.1, "mix": 0.1, "time_masks": 0.1}
    pretrainer(**distortions).to("meta")(frames.to(torch.device("meta"))).total.backward()
    model = Recogniser(fitted(manifest()), **SIZE, **distortions).to("meta")
    assert model.log_probabilities(frames.to(torch.device("meta"))).shape == (29, len(model.data.pieces))

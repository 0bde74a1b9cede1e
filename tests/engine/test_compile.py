from functools import partial

import pytest
import torch

from helpers import TINY, assert_close_run, assert_same_run, cli, weights
from toy import TOY

RUN = "trainer.max_steps=40", "trainer.log_every=10", "trainer.validate_every=20", "model.dropout=0"


@pytest.mark.parametrize(
    ("settings", "kinds"), [([*TINY, "model.encoder_layers=2", "optimizer=sgd"], 2), (TOY, 2)]
)
def test_each_kind_of_layer_compiles_once_for_all_shapes(monkeypatch, settings, kinds):
    """Tracing decides what compiles again, so a backend that makes no kernels shows it in seconds."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    cli("train", *settings, *RUN, "hydra.run.dir=plain")
    cli("train", *settings, *RUN, "trainer.compile=true", "hydra.run.dir=compiled")
    assert len(graphs) == kinds
    assert weights("compiled").keys() == weights("plain").keys()
    assert_close_run("compiled", "plain")


def broken(graph, inputs):
    raise OSError("no C compiler")


def wrong(graph, inputs):
    return lambda *given: [2 * output for output in graph.forward(*given)]


@pytest.mark.parametrize("backend", [broken, wrong])
def test_layers_that_do_not_compile_or_that_differ_step_aside(monkeypatch, backend):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    cli("train", *TOY, *RUN, "model.batch_norm=true", "hydra.run.dir=plain")
    out = cli("train", *TOY, *RUN, "model.batch_norm=true", "trainer.compile=true", "hydra.run.dir=run").out
    assert out.count("Going on without compiled layers") == 1
    assert_same_run("run", "plain")

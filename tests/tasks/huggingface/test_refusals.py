"""Models that cannot be used get one clear line, and no folder or stored run can get code to run."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tasks.huggingface.test_commands import LORA, arguments, own_data, predict
from tasks.huggingface.tiny import tiny_model

from trainkit.runs.model_folder import ModelFolder

from helpers import cli, refused


def one_line(model, *overrides):
    [line] = refused(*arguments(model, "run", *overrides)).splitlines()
    return line


def edit(path, **values):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | values))


@pytest.fixture
def base(tiny):
    return Path(shutil.copytree(tiny(), "base"))


@pytest.fixture
def hub(monkeypatch):
    """A hub on this machine, which answers everything with `hub.answer`, or hangs up if that is None."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.answer == "silence":
                self.rfile.read()  # until the client gives up
            elif server.answer:
                self.send_response(server.answer[0])
                self.send_header("X-Error-Code", server.answer[1])
                self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        huggingface_hub.close_session()
        yield server
        server.shutdown()
    huggingface_hub.close_session()


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ((404, "RepoNotFound"), "the hub offers no such model"),
        ((403, "GatedRepo"), "accept its terms"),
        ((404, "RevisionNotFound"), "no such revision"),
        (None, "the hub cannot be reached"),
        ("silence", "the hub does not answer"),
    ],
)
def test_what_the_hub_cannot_give(hub, answer, expected, monkeypatch):
    if answer == "silence":
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    hub.answer = answer
    line = one_line("nobody/nothing")
    assert expected in line and "nobody/nothing" in line


def test_offline_mode(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in one_line("nobody/nothing")


def test_a_missing_folder():
    assert "./no/such/folder is not a folder" in one_line("./no/such/folder")


@pytest.mark.parametrize("kind", ["gpt2", "bert", "whisper"])
def test_other_kinds_of_model(kind):
    transformers.AutoConfig.for_model(kind).save_pretrained("other")
    assert f"is a {kind} model, not a text encoder-decoder" in one_line("other")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("config.json", "no config.json"), ("tokenizer*", "no tokenizer"), ("model.*", "no model.safetensors")],
)
def test_missing_files(base, pattern, expected):
    for path in base.glob(pattern):
        path.unlink()
    assert expected in one_line(base)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_files_cut_short(base, name):
    (base / name).write_bytes((base / name).read_bytes()[:100])
    assert name.split(".")[0] in one_line(base)


def test_a_configuration_with_a_wrong_value(base):
    edit(base / "config.json", d_model="wide")
    assert "d_model" in one_line(base)


def test_missing_weights_are_not_made_up(base):
    tensors = load_file(base / "model.safetensors")
    del tensors["encoder.final_layer_norm.weight"]
    save_file(tensors, base / "model.safetensors")
    assert "encoder.final_layer_norm.weight" in one_line(base)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["data.max_source_length=513"], "Set data.max_source_length=512"),
        (["model.max_output_length=513"], "Set model.max_output_length=512"),
        ([LORA, "model.lora_targets=[qproj]"], "Did you mean q_proj?"),
        (["model.lora_alpha=8"], "need model.lora_rank"),
        (["data.target_language=de"], "takes no data.target_language"),
        (["data.model=base"], "Set only model.name"),
    ],
)
def test_settings_that_the_model_cannot_meet(tiny, base, overrides, expected):
    assert expected in one_line(tiny("bart"), *overrides)


def test_a_pickle_is_read_only_on_request(base, monkeypatch):
    torch.save(load_file(base / "model.safetensors"), base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    assert "TRAINKIT_ALLOW_PICKLE=1" in one_line(base)
    monkeypatch.setenv("TRAINKIT_ALLOW_PICKLE", "1")
    cli(*arguments(base, "run", *own_data()))


def add_code(folder):
    (folder / "own.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForSeq2SeqLM": "own.Model"}
    edit(folder / "config.json", auto_map=classes)
    edit(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Tokenizer", "own.Tokenizer"]})


def test_a_model_that_needs_its_own_code(base):
    add_code(base)
    edit(base / "config.json", model_type="novel")
    assert "own code is never run" in one_line(base)
    assert not Path("ran").exists()


@pytest.mark.parametrize("overrides", [[], [LORA]])
def test_a_stored_run_cannot_ask_for_code_kernels_or_pickles(overrides, monkeypatch):
    cli(*arguments(tiny_model("base"), "run", *own_data(), *overrides))
    before, stored = predict("run"), Path("run/model/assets/pretrained")
    add_code(stored)
    kernels = dict.fromkeys(["attn_implementation", "_attn_implementation_internal"], "nobody/kernel")
    edit(stored / "config.json", trust_remote_code=True, transformers_weights="adapter_model.bin", **kernels)
    edit(stored / "tokenizer_config.json", trust_remote_code=True)
    ModelFolder(Path("run/model")).seal()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.delattr(torch, "load")
    assert predict("run") == before
    assert not Path("ran").exists()

    edit(stored / "tokenizer_config.json", tokenizer_class="T5ForConditionalGeneration")
    ModelFolder(Path("run/model")).seal()
    assert "not a tokenizer" in refused("evaluate", "run")

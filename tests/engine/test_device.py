import json
import sys
from pathlib import Path

import pytest
import torch

from trainkit import InputError, processor
from trainkit.engine import launch
from trainkit.engine.device import Device
from trainkit.engine.host import settings_kept
from trainkit.settings import Trainer

from helpers import TINY, cli, result, run_process
from toy import TOY


@pytest.fixture
def two_gpus(monkeypatch):
    facts = {"is_available": True, "device_count": 2, "is_bf16_supported": True, "set_device": None}
    facts |= {
        "get_arch_list": ["sm_75", "sm_90a"],
        "get_device_capability": (8, 0),
        "get_device_name": "card",
    }
    with settings_kept(), monkeypatch.context() as patch:
        for name in facts:
            patch.setattr(torch.cuda, name, lambda *_, name=name, **__: facts[name])
        yield facts


def test_processes_take_a_gpu_each_or_all_learn_why_not(two_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert [Device.choose(Trainer(device="cuda:0"), rank).place.index for rank in (0, 1)] == [0, 1]
    with pytest.raises(
        InputError, match="2 processes need a GPU each from cuda:1 on, but torch finds 2 GPUs"
    ):
        Device.choose(Trainer(device="cuda:1"), 0)


def test_a_card_older_than_the_build_is_named(two_gpus):
    two_gpus["get_device_capability"] = (6, 1)
    with pytest.raises(InputError, match=r"capability 6\.1, and this build of torch needs 7\.5"):
        Device.choose(Trainer())


@pytest.mark.parametrize(("quota", "threads"), [("150000 100000", 2), ("max 100000", 4)])
def test_threads_keep_within_a_containers_quota(monkeypatch, quota, threads):
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    monkeypatch.setattr(launch, "CPU_QUOTA", Path("cpu.max"))
    launch.CPU_QUOTA.write_text(quota)
    with settings_kept():
        torch.set_num_threads(4)
        Device.choose(Trainer(device="cpu"))
        assert torch.get_num_threads() == threads


def test_auto_trains_in_bf16_where_it_gains_and_a_run_keeps_what_it_began_with(monkeypatch):
    short = *TINY, "trainer.max_steps=2", "trainer.validate_examples=2", "model.beam=1"
    assert "fp32" in cli("train", *short, "hydra.run.dir=plain").out
    monkeypatch.setattr(processor, "HAS_BF16", True)
    assert "bf16" in cli("train", *short, "hydra.run.dir=half").out
    assert "fp32" in cli("resume", "plain", "trainer.max_steps=3").out
    # The finished model scores in fp32, in its run's test and afterwards.
    for more in [], ["trainer.precision=fp32"]:
        assert json.loads(cli("evaluate", "half", "--json", *more).out) == result("half")["test"]


@pytest.mark.skipif(sys.platform != "linux", reason="It asks GNU's OpenMP.")
def test_the_commands_idle_threads_do_not_spin(monkeypatch):
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    assert "GOMP_SPINCOUNT = '0'" in run_process("train", *TOY, "trainer.max_steps=1").stderr

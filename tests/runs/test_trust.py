"""Someone else's run is data: opening it runs no code that it chose."""

from pathlib import Path

import pytest
import yaml

from helpers import cli, refused, run_process
from toy import TOY

COMMANDS = [["predict", "run"], ["evaluate", "run"], ["export", "run", "out"], ["resume", "run"]]
MARKER = "open({!r}, 'w').close()\n"


@pytest.fixture(autouse=True)
def run(in_empty_folder):
    cli("train", *TOY, "trainer.max_steps=1", "hydra.run.dir=run")
    for name in ("planted.py", "numpy.py"):
        Path("run", name).write_text(MARKER.format(str(Path("ran").absolute())))
    yield
    assert not list(Path().rglob("ran"))


def edit(section, **values):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config[section] |= values
    Path("run/config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize(
    "values",
    [
        {"_target_": "os.system", "command": "touch ran"},
        {"_target_": "run.planted.Model"},
        {"_target_": "torch.hub.load"},
        {"head": {"_target_": "subprocess.Popen", "args": ["touch", "ran"]}},
        {"head": {"_target_": "torch.utils.tensorboard.SummaryWriter", "log_dir": "ran"}},
        {"head": [{"_target_": "builtins.open", "file": "ran", "mode": "w"}]},
        {"dropout": {"_target_": "torch.nn.ReLU"}},
        {"dropout": "${oc.decode:0.5}"},
    ],
)
def test_a_configuration_cannot_choose_code(values):
    edit("model", **values)
    for command in COMMANDS:
        assert "model." in refused(*command)


def test_init_from_imports_nothing_from_its_source():
    edit("data", _target_="run.planted.Data")
    assert "never imported" in refused("train", *TOY, "init_from=run")


def test_nothing_is_imported_even_from_inside_the_directory():
    edit("model", _target_="planted.Model")
    assert "no module planted" in run_process("evaluate", ".", cwd="run", status=2).stderr


def test_yaml_tags_are_not_obeyed():
    Path("run/config.yaml").write_text("model: !!python/object/apply:os.system ['touch ran']")
    assert "Cannot read" in refused("evaluate", "run")


def test_links_out_of_the_directory_are_refused():
    Path("secret").write_text("mine")
    Path("run/train.log").unlink(), Path("run/train.log").symlink_to("../secret")
    for command in [*COMMANDS, ["train", *TOY, "init_from=run"]]:
        assert "leads out of" in refused(*command)
    assert Path("secret").read_text() == "mine"

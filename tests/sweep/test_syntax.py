"""What the arguments of a sweep stand for."""

from pathlib import Path

import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from trainkit.config.dimensions import dimension
from trainkit.config.overrides import Override
from trainkit.config.sweeps import grid
from trainkit.errors import InputError


def values(argument):
    found = dimension(argument)
    texts = [f"{found.name}={text}" for text in found.values()] if found else [argument]
    return [Override.parse(text).value for text in texts]


numbers = st.integers(-9, 9)
sweeps = st.one_of(
    st.lists(
        numbers | st.sampled_from(["a", "1e-3", "[1,2]", "'x,y'", "null", "true"]), min_size=2, max_size=3
    ).map(lambda items: ",".join(map(str, items))),
    st.builds(
        lambda low, count, step: f"range({low},{low + count * step},{step})",
        numbers,
        st.integers(1, 4),
        numbers.filter(bool),
    ),
    st.sampled_from(["choice(a,b)", "sort(3,1,2)", "range(0,1,0.25)", "float(range(3))", "choice(7)"]),
)


@given(st.lists(sweeps, min_size=1, max_size=2))
def test_a_grid_is_hydras_own(texts):
    arguments, parser = [f"key{place}={text}" for place, text in enumerate(texts)], OverridesParser.create()
    [theirs] = BasicSweeper.split_arguments(parser.parse_overrides(arguments), None)
    ours = grid([dimension(argument) for argument in arguments])
    assert [[Override.parse(f"{key}={text}").value for key, text in job.items()] for job in ours] == [
        [override.value() for override in parser.parse_overrides(job)] for job in theirs
    ]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("model.dropout=range(0,0.4,0.1)", [0, 0.1, 0.2, 0.3]),
        ("model.dropout=range(0,0.9,0.3)", [0, 0.3, 0.6]),
        ("model.prefix=to German,to French", ["to German", "to French"]),
        ("optimizer=glob(ada*,exclude=adam)", ["adafactor", "adamw"]),
        ("data.train=données (1).csv,~/b#2.csv", ["données (1).csv", "~/b#2.csv"]),
        ("data.train=2024_01,1.10", ["2024_01", "1.10"]),
        ("data.train=choice(2024_01, 1.10)", ["2024_01", "1.10"]),
        ("data.train=[a.csv,b.csv]", [["a.csv", "b.csv"]]),
        ("data.train=[a.csv,b.csv],c.csv", [["a.csv", "b.csv"], "c.csv"]),
        ("data.train='a,b.csv',c.csv", ["a,b.csv", "c.csv"]),
        ("data.train=été, 2024.csv", ["été, 2024.csv"]),
        ("data.train=été, 2024.csv,c.csv", ["été, 2024.csv", "c.csv"]),
        ("data.train=été, 2*.csv", ["été, 2*.csv"]),
        ("data.train=été, 2024", ["été, 2024"]),
        ("hydra.sweep.dir=a,b", ["a,b"]),
    ],
)
def test_values(argument, expected):
    Path("été, 2024.csv").touch()
    assert values(argument) == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("seed=range(3,3)", "gives no values"),
        ("seed=range(1,3,0)", "gives no values"),
        ("seed=range(a)", "seed=range"),
        ("optimizer=glob(zz*)", "gives no values"),
        ("optimizer.lr=interval(2,1)", "gives no values"),
        ("optimizer.lr=interval(0.1,1)", "hydra/sweeper=optuna"),
        ("optimizer.lr=tag(log,interval(0,1))", "above 0"),
        ("optimizer.lr=tag(logs,interval(1,2))", "Did you mean log"),
        ("hydra.launcher.n_jobs=1,2", "cannot be swept"),
        ("seed=range(1000000000000)", "1,000,000,000,000 jobs"),
    ],
)
def test_refusals(argument, message):
    with pytest.raises(InputError, match=message):
        grid([dimension(argument)])

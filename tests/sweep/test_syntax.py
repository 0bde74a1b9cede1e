"""What the arguments of a sweep stand for."""

from pathlib import Path

import pytest
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from trainkit.config.dimensions import dimension
from trainkit.config.overrides import Override
from trainkit.config.sweeps import grid, request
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


@given(numbers, st.integers(1, 20), numbers.filter(bool), st.sampled_from([1, 10, 1000]))
def test_a_range_has_pythons_values_in_any_order(start, span, step, scale):
    stop = start + (span if step > 0 else -span)
    expected = [number / scale for number in range(start, stop, step)]
    text = "range({},{},{})".format(*(n if scale == 1 else n / scale for n in (start, stop, step)))
    assert values(f"x={text}") == expected
    assert values(f"x=sort({text})") == sorted(expected)
    assert values(f"x=sort({text},reverse=true)") == sorted(expected, reverse=True)
    assert sorted(values(f"x=shuffle({text})")) == sorted(expected)


def test_a_shuffle_is_the_same_each_time():
    assert values("x=shuffle(range(20))") == values("x=shuffle(range(20))") != list(range(20))


def test_a_sweeper_plugin_is_given_a_reordered_range_as_its_values():
    assert request(["seed=sort(range(3,8,2),reverse=true)"]).swept == ["seed=choice(7,5,3)"]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("model.dropout=range(0,0.4,0.1)", [0, 0.1, 0.2, 0.3]),
        ("model.dropout=range(0,0.9,0.3)", [0, 0.3, 0.6]),
        ("seed=sort(range(3,8,2),reverse=true)", [7, 5, 3]),
        ("seed=int(sort(sweep=shuffle(range(8,1,-3))))", [2, 5, 8]),
        ("x=range(0.3,-0.15,-0.1)", [0.3, 0.2, 0.1, 0, -0.1]),
        ("x=tag(log,sort(range(1,4),reverse=true))", [3, 2, 1]),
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
        ("seed=range(0,inf)", "gives no values"),
        ("seed=sort(range(3,3))", "gives no values"),
        ("seed=shuffle(range(1000000000000))", "can be reordered"),
        ("seed=range(1000000000000,0,-1)", "1,000,000,000,000 jobs"),
        ("seed=choice(choice(1,2),3)", "cannot hold another"),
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

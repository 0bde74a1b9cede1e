"""Labels as people write them."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainkit.errors import InputError
from trainkit.tasks.classify.labels import find_labels
from trainkit.tasks.classify.spelling import ticked, written

NAMES = st.lists(st.text("abcdéß", min_size=1, max_size=4), min_size=2, max_size=5, unique_by=str.casefold)


def found(cells, kind=None):
    """The labels, and what each cell then means."""
    cells = list(map(written, cells))
    labels = find_labels(Counter(cells * 3), kind, None, merge=True)
    return labels, list(map(labels.read, cells))


@given(NAMES, st.data())
def test_case_and_space_make_no_new_label(names, data):
    spellings = [str.upper, str.title, " {} ".format, "{}\xa0".format]
    others = [data.draw(st.sampled_from(spellings))(name) for name in names]
    labels, targets = found([*others, *names, *names, ""])
    assert labels.kind == "single" and sorted(labels.names) == sorted(names)
    assert targets == [*[(name,) for name in names] * 3, None]


@given(NAMES, st.data(), st.sampled_from([list, repr, json.dumps, ";".join, " | ".join, ", ".join]))
def test_every_way_to_write_several_labels_means_the_same(names, data, write):
    drawn = data.draw(st.lists(st.lists(st.sampled_from(names), unique=True), max_size=6))
    rows = [names, *([name] for name in names), *drawn]
    labels, targets = found(map(write, rows))
    assert labels.kind == "multi" and sorted(labels.names) == sorted(names)
    assert targets == list(map(tuple, rows))


@given(st.lists(st.text(max_size=6) | st.text("01.,;[]'-e ", max_size=6), min_size=1, max_size=6))
def test_any_cells_give_known_labels_or_a_message(cells):
    try:
        labels, targets = found(cells)
    except InputError:
        return
    assert all(set(target) <= set(labels.names) for target in targets if isinstance(target, tuple))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1 1 1.0 0 0 0.0 NA", ["1", "1", "1", "0", "0", "0", None]),
        ("yes yes True 1 no no FALSE", ["yes"] * 4 + ["no"] * 3),
        ("spam spam spam. \uff53\uff50\uff41\uff4d . ...", ["spam"] * 4 + [".", "..."]),
        ("$ $$ $5 5%", ["$", "$$", "$5", "5%"]),
        ("EU NA", ["EU", "NA"]),
        ("007 7 1.10 1.1", ["007", "7", "1.10", "1.1"]),
        ("Food,Drink Toys", ["Food,Drink", "Toys"]),
        (" ".join(map(str, range(77))), list(map(str, range(77)))),
    ],
)
def test_classes(cells, expected):
    labels, targets = found(cells.split())
    assert labels.kind == "single" and [target and target[0] for target in targets] == expected


def test_quantities_and_vectors():
    assert found(["0.5", "3", "-1e2", "nan", ""])[1] == [0.5, 3, -100, None, None]
    assert found(["1,5", "2"], "number")[1] == [1.5, 2]
    assert found(["[0, 1, 1]", "[1, 0, 0]"])[1] == [("1", "2"), ("0",)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["", ""], "blank"),
        (["1,5", "2,5"], "one number or two classes"),
        (list(map(str, range(18, 80))), "data.kind=number if they are a quantity"),
        ([*(f"{n}.5" for n in range(30)), "high"], "but for high"),
        (["1.5", "2.25", "3", "(4.75)"], r"but for \(4.75\)"),
        (["1.5", "2.25", "3", "#DIV/0!"], "but for #DIV/0!"),
        (["1.250,5", "3,25"], "one number or two classes"),
    ],
)
def test_what_is_ambiguous_is_not_guessed(cells, message):
    with pytest.raises(InputError, match=message):
        found(cells)


@given(
    st.lists(st.integers(-(10**9), 10**9), max_size=5),
    st.sampled_from([",", " ", "\u202f", "'"]),
    st.sampled_from(["{}", "${}", "{} €", "{}%"]),
)
def test_a_number_is_the_same_as_a_spreadsheet_shows_it(cents, mark, form):
    values = [each / 100 for each in (1, 2, *cents)]
    shown = (f"{value:,.2f}".replace(",", mark).replace("-", "\N{MINUS SIGN}") for value in values)
    assert found(map(form.format, shown))[1] == values


def test_a_point_beside_decimal_commas_is_not_guessed():
    assert found(["1.250,5", "3,25"], "number")[1] == [1250.5, 3.25]
    with pytest.raises(InputError, match=r"1\.250 may mark thousands"):
        found(["1.250", "3,25"], "number")


def test_a_column_for_each_label():
    assert ticked("abcde", ["1.0", "0", "X", "", "TRUE"], "") == ("a", "c", "e")
    with pytest.raises(InputError, match=r"line 3: column 'b' holds '0\.5'"):
        ticked("ab", ["1", "0.5"], "line 3")

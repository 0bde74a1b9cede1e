"""Logs and catalogues as people have them give what the clean ones do."""

import random
from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trainkit.errors import InputError
from trainkit.tasks.recommend.data import Events
from trainkit.tasks.recommend.text_data import Domains

overwriting = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
logs = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(0, 3)), max_size=30, unique=True)
ANCHOR = [(9, item, item) for item in range(1, 5)]  # so that there is something to train on


def content(data):
    """Each event's user, item and role, in order."""
    log = data.log
    return [
        (log.users[u], log.items[i], role) for u, i, role in zip(log.who, log.what, log.role, strict=True)
    ]


@overwriting
@given(logs, st.randoms())
def test_copies_and_ids_written_as_floats_change_nothing(events, rows, chance):
    rows = ANCHOR + rows
    copies = [row for row in rows for _ in range(chance.randint(1, 3))] + rows[: chance.randint(0, 40)]
    spell = (int, float)
    messy = [(chance.choice(spell)(user), chance.choice(spell)(item), time) for user, item, time in copies]
    assert content(events(messy)) == content(events(rows))


def test_a_copy_in_a_held_out_file_is_not_in_its_targets_history(events, table):
    data = events(ANCHOR * 2, test=table([(9.0, 4.0, 4.0)] * 2, "test.csv"))
    (example,) = (data.split("test")[n] for n in range(len(data.split("test"))))
    assert (example.history.tolist(), example.targets.tolist()) == ([0, 1, 2], [3])


def test_named_sets_have_their_own_targets_and_none_is_trained_on(events, table):
    rows = [(9, item, item) for item in range(1, 8)]
    data = events(rows, valid={"early": table([rows[3]], "a.csv"), "late": table([rows[6]], "b.csv")})
    valid = data.split("valid")
    targets = {name: data.ids[valid[row].targets[0]] for name, (row,) in valid.sets.items()}
    assert targets == {"early": "4", "late": "7"}
    assert data.counts.tolist() == [1, 1, 1, 0, 0, 0, 0]


def test_either_spelling_of_an_id_finds_its_title_and_its_place(events, table):
    data = events(
        ANCHOR, items=table([(n / 1, f"Pot {n}") for n in range(1, 5)], "i.csv", ("item_id", "title"))
    )
    assert data.titles == ["Pot 1", "Pot 2", "Pot 3", "Pot 4"]
    assert data.encode(["2.0 3"])[0].history.tolist() == [1, 2]


def test_ids_that_are_really_decimals_stay(events):
    ids = ["1.0", "1.1", "1.5", "2.0"]
    assert events([("u", item, n) for n, item in enumerate(ids)]).ids == ids


@pytest.mark.parametrize(
    "form", ["2023-11-14 22:13:20.00000000{}", "2023-11-14T22:13:20.1234567{}Z", "1700000000.00000000{}"]
)
def test_nanoseconds_order_events_and_tell_a_repeat_from_a_copy(events, form):
    data = events([("u", item, form.format(9 - n)) for n, item in enumerate("abbcd")])
    assert [item for _, item, _ in content(data)] == list("dcbba")


@pytest.mark.parametrize("form", ["%y-%m-%d", "%y/%m/%d", "%d.%m.%y", "%m/%d/%y"])
def test_two_digit_years_are_settled_by_a_month_of_dates_or_else_refused(events, form):
    rows = [("u", day, f"{date(2023, 12, 10) + timedelta(day):{form}}") for day in range(60)]
    assert content(events(rows[::-1])) == content(events([(user, day, day) for user, day, _ in rows]))
    if not form.startswith("%m"):
        with pytest.raises(InputError, match=f"ambiguous.*time_format={form}"):
            events(rows[15:25])


COLUMNS = {
    "Unnamed: 0": [7, 3, 5, 1],
    "": [0, 1, 2, 3],
    "row": [1, 2, 3, 4],
    "image": [f"my photos/{n}.JPG" for n in range(4)],
    "file_name": [f"C:\\pots\\{n}.png" for n in range(4)],
    "page": [f"https://example.org/{n}" for n in range(4)],
    "price": ["$4.50", "$3.00", "$9.99", "$1.25"],
    "sku": ["B00X1", "B00X2", "B00Y7", "C9"],
    "brand_name": ["Acme"] * 4,
}
PRODUCTS = ["Teapot", "Mug", "Jug 2", "茶碗"]


@pytest.mark.parametrize("name", COLUMNS)
def test_only_a_column_of_names_is_taken_for_the_title(events, table, caplog, name):
    caplog.set_level("INFO", "trainkit")
    rows = zip(COLUMNS[name], range(1, 5), PRODUCTS, strict=True)
    assert events(ANCHOR, items=table(rows, "items.csv", (name, "item_id", "product"))).titles == PRODUCTS
    used = f"product, {name}" if name in ("price", "sku", "brand_name") else "product"
    assert f"Item text in items.csv: {used}." in caplog.text


def test_a_catalogue_without_names_gives_no_titles(events, table):
    rows = zip(range(1, 5), COLUMNS["image"], COLUMNS["price"], strict=True)
    assert events(ANCHOR, items=table(rows, "items.csv", ("item_id", "image", "price"))).titles == []


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (Events, {"user": "customer"}),
        (Events, {"time_format": "%Y"}),
        (Events, {"valid": Path("valid.csv")}),
        (Domains, {"item": ["isbn", "game"]}),
        (Domains, {"text": ["title"]}),
    ],
)
def test_the_sample_never_stands_in_for_the_users_own_log(kind, keys):
    with pytest.raises(InputError, match=f"data.{next(iter(keys))} is set, but data.train is not"):
        kind(**keys).check_new_run()


def test_seen_items_are_masked_unless_users_come_back_to_them(events):
    chance = random.Random(0)
    fresh = ["".join(chance.sample("abcdefghij", 6)) for _ in range(30)]
    assert events(" ".join(fresh), mask_seen="auto").mask_seen
    assert not events(" ".join(items * 2 for items in fresh), mask_seen="auto").mask_seen
    assert events(" ".join(items + items[0] for items in fresh), mask_seen="auto").mask_seen  # the test alone


def test_movielens_files_need_no_keys(events):
    Path("ratings.dat").write_text("".join(f"{user}::{item}::5::{time}\n" for user, item, time in ANCHOR))
    titles = [
        "Toy Story (1995)",
        "Star Wars: Episode IV (1977)",
        'Good, The "Bad" (1966)',
        "Misérables (1995)",
    ]
    Path("movies.dat").write_text(
        "".join(f"{n}::{t}::Drama|War\n" for n, t in enumerate(titles, 1)), "latin-1"
    )
    data = Events(train=Path("ratings.dat"), items=Path("movies.dat"), encoding="latin-1")
    data.fit()
    assert (content(data), data.titles) == (content(events(ANCHOR)), titles)
    assert [request.history for request in data.read_inputs(Path("ratings.dat"))] == [list("1234")]


@pytest.mark.parametrize("name", ["in.csv", "in.txt"])
def test_each_row_of_histories_is_an_input_even_if_blank(events, name):
    Path(name).write_text("Note,history\nfirst,1 2\n,\nlast,3\n")
    data = events(ANCHOR)
    assert [request.history for request in data.read_inputs(Path(name))] == ["1 2", "", "3"]
    assert [row["Note"] for row in data.input_rows(Path(name))] == ["first", "", "last"]

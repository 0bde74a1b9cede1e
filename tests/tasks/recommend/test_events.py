import json
import random
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from trainkit.errors import InputError
from trainkit.tasks.recommend.data import Events
from trainkit.tasks.recommend.times import TimeColumn

overwriting = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
logs = st.lists(st.tuples(st.sampled_from("uvwx"), st.sampled_from("abcdef"), st.integers(0, 5)), max_size=40)
ANCHOR = [("z", item, time) for time, item in enumerate("abcd")]  # so that there is something to train on


def examples(data, split):
    """Each example as `history>targets`."""
    names = [*data.ids, "?"]
    found = data.split(split) or []
    parts = ((found[n].history, found[n].targets) for n in range(len(found)))
    return sorted(">".join("".join(names[item] for item in side) for side in pair) for pair in parts)


def times(*cells, time_format=None):
    column = TimeColumn(time_format)
    for line, cell in enumerate(cells, 2):
        column.add([cell], [line], "log.csv")
    return column.values().tolist()


@overwriting
@given(logs)
def test_leave_one_out_agrees_with_a_plain_stable_sort(events, rows):
    rows = rows + ANCHOR
    histories = {}
    for user, item, _ in sorted(dict.fromkeys(rows), key=lambda row: row[2]):
        histories[user] = histories.get(user, "") + item
    long = [h for h in histories.values() if len(h) >= 3]
    trained = [h[:-2] for h in long] + [h for h in histories.values() if len(h) < 3]
    data = events(rows)
    assert examples(data, "test") == sorted(f"{h[:-1]}>{h[-1]}" for h in long)
    assert examples(data, "valid") == sorted(f"{h[:-2]}>{h[-2]}" for h in long)
    assert examples(data, "train") == sorted(f"{h[:-1]}>{h[1:]}" for h in trained if len(h) > 1)
    assert dict(zip(data.ids, data.counts, strict=True)) == dict.fromkeys(data.ids, 0) | Counter(
        "".join(trained)
    )


def test_a_long_history_is_trained_on_whole_and_once(events):
    assert examples(events("abcdefghij", max_length=3), "train") == ["a>b", "abcd>cde", "abcdefg>fgh"]


@pytest.mark.parametrize("start", [1_363_061_522, 1_700_000_000_000_000_000, 1_363_061_522.5])
def test_times_one_unit_apart_keep_their_order(events, start):
    assert examples(events([("u", item, start - n) for n, item in enumerate("abcd")]), "test") == ["dcb>a"]


def test_ties_keep_file_order_and_are_reported(events):
    data = events([("u", item, 7) for item in "dbca"])
    assert examples(data, "test") == ["dbc>a"]
    assert data.report()["tied times"].startswith("75.0%")


def test_ids_stay_as_typed(events):
    ids = ["0385002", "385002", "85123A", "1.10", "null"]
    assert sorted(events([("007", item, n) for n, item in enumerate(ids)]).ids) == sorted(ids)


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-25 14:30:00", "2024-03-25T15:30+01:00", "2024-03-25T14:30:00Z", "2024/03/25 14:30"),
        *("25.03.2024 14:30", "3/25/2024 2:30 PM", "3/25/24 14:30:00", "Mar 25, 2024 14:30"),
    ],
)
def test_dates_as_people_write_them(cell):
    assert times(cell) == [datetime(2024, 3, 25, 14, 30, tzinfo=UTC).timestamp()]


def test_day_and_month_are_settled_by_any_row_or_else_refused():
    assert times("01/02/2024", "13/02/2024") == times("2024-02-01", "2024-02-13")
    assert times("01/02/2024", "02/13/2024") == times("2024-01-02", "2024-02-13")
    assert times("01/02/2024", time_format="%d/%m/%Y") == times("2024-02-01")
    with pytest.raises(InputError, match=r"line 3: '01/02/2024' is ambiguous.*time_format=%d/%m/%Y"):
        times("01/01/2024", "01/02/2024")


@pytest.mark.parametrize("cell", ["nan", "inf", "soon", "2024-01-01", "1,5"])
def test_a_bad_time_is_refused_with_its_line(events, cell):
    with pytest.raises(InputError, match=f"line 6: cannot read '{cell}'"):
        events([*ANCHOR, ("u", "a", cell), *ANCHOR])


def test_bad_logs_are_refused(events):
    with pytest.raises(InputError, match=r"line 6: data.item \(item_id\) is empty"):
        events([*ANCHOR, ("u", "", 3)])
    with pytest.raises(InputError, match="No user has two events"):
        events("a b c")
    with pytest.raises(InputError, match="leaves none of the 4 events"):
        events("abcd", core=2)


def test_every_format_gives_the_same_log(events):
    rows = [(f"u{n % 3}", f"0{n % 7}", 100 - n) for n in range(20)]
    records = [{"user_id": user, "item_id": item, "timestamp": time} for user, item, time in rows]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    dated = [record | {"timestamp": datetime.fromtimestamp(record["timestamp"], UTC)} for record in records]
    parquet.write_table(pyarrow.Table.from_pylist(dated), "a.parquet")
    lines = ["user_id:token\titem_id:token\ttimestamp:float", *("\t".join(map(str, row)) for row in rows)]
    Path("a.inter").write_text("\n".join(lines))
    Path("a.item").write_text("item_id:token\tyear:token\tmovie_title:token_seq\n00\t1995\tToy Story\n")
    for name in ("a.jsonl", "a.parquet", "a.inter"):
        data = Events(train=Path(name), items=Path("a.item"))
        data.fit()
        assert examples(data, "test") == examples(events(rows), "test")
        assert data.titles[:2] == ["Toy Story", ""]


def test_core_filtering_repeats_until_nothing_changes(events):
    draw = random.Random(0)
    rows = kept = [(f"u{draw.randrange(60)}", f"i{draw.randrange(60)}", n) for n in range(330)]
    sizes = []
    while len(kept) not in sizes:
        sizes.append(len(kept))
        counts = Counter(name for row in kept for name in row[:2])
        kept = [row for row in kept if min(counts[row[0]], counts[row[1]]) >= 4]
    data = events(rows, core=4)
    assert len(sizes) > 2
    assert sorted(data.log.when) == [row[2] for row in kept]
    assert set(data.ids) == {row[1] for row in kept}


@pytest.mark.parametrize("cuts", [("2024-01-04", "2024-01-06"), ("40%", "70%")])
def test_a_time_cut_trains_on_the_past_alone(events, cuts):
    rows = [("u", item, f"2024-01-0{day}") for day, item in enumerate("abcdef", 1)]
    data = events([*rows, ("v", "a", "2024-01-07")], valid_from=cuts[0], test_from=cuts[1])
    assert examples(data, "train") == ["ab>bc"]
    assert examples(data, "valid") == ["abc>d", "abcd>e"]
    assert examples(data, "test") == ["abcde>f"]
    with pytest.raises(InputError, match="one side empty"):
        events(rows, test_from="2030-01-01")


def test_held_out_files_continue_the_histories(events, table):
    data = events("abc", valid=table([(0, "d", 3)], "valid.csv"), test=table([(0, "e", 4)], "test.csv"))
    assert [examples(data, split) for split in ("train", "valid", "test")] == [
        ["ab>bc"],
        ["abc>d"],
        ["abcd>e"],
    ]


def test_a_target_that_is_also_in_the_training_file_is_not_trained_on(events, table):
    data = events("abcdef", test=table([(0, "e", 4)], "test.csv"))
    assert [examples(data, split) for split in ("train", "valid", "test")] == [
        ["ab>bc"],
        ["abc>d"],
        ["abcd>e"],
    ]


@overwriting
@given(logs)
def test_the_log_as_its_own_test_file_gives_the_same_targets(events, rows):
    counts = Counter(row[0] for row in set(rows))
    data = events([row for row in rows if counts[row[0]] >= 3] + ANCHOR)
    before = examples(data, "test")
    data.later["test"] = data.train
    assert examples(data, "test") == before


def test_scoring_events_that_were_trained_on_is_said_aloud(events, table, caplog):
    data = events("abcde")
    data.later["test"] = table([(0, "b", 1), ("new", "a", 0), ("new", "x", 1)], "test.csv")
    assert examples(data, "test") == ["a>?", "a>b"]
    assert "1 of 2 targets in data.test were trained on" in caplog.text
    assert "count as misses" in caplog.text


def test_repeats_are_said_aloud_only_while_they_are_masked(events, caplog):
    events("abcab", mask_seen=False)
    assert "data.mask_seen=false" not in caplog.text
    events("abcab")
    assert "100% of targets repeat" in caplog.text


def test_a_catalogue_of_other_ids_is_refused(events, table):
    with pytest.raises(InputError, match="none of the log's items"):
        events("abcd", items=table([("1", "One")], "items.csv", ("item_id", "title")))


def test_overlap_counts_targets_that_copy_a_training_event(events):
    data = events("abcd bcd")
    assert data.overlap() == {"valid": 0, "test": 0}
    last = data.log.last()[0]
    data.log.what[last], data.log.when[last] = data.log.what[0], data.log.when[0]
    assert data.overlap() == {"valid": 0, "test": 1}

import gzip
import json
import os
import pty
import shutil
from pathlib import Path

import pytest
import sacrebleu

from trainkit.data.samples import sample_file
from trainkit.tasks.seq2seq.data import TextPairs

from helpers import TINY, cli, refused, result, run_process

SOURCES = ["The cat sees the old dog.", "The man loves the young horse."]
TARGETS = ["Die Katze sieht den alten Hund.", "Der Mann liebt das junge Pferd."]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("translation") / "run"
    settings = "model.width=48", "model.dropout=0", "trainer.max_steps=250", "trainer.validate_every=125"
    cli("train", *TINY, *settings, "model.max_output_length=20", f"hydra.run.dir={run}")
    return run


def prepared(text, name="pairs.tsv", **settings):
    Path(name).write_text(text)
    data = TextPairs(train=Path(name).absolute(), **settings)
    data.fit()
    return data


def numbered(count):
    return "source\ttarget\n" + "".join(f"a {n % 97} c\tb {n}\n" for n in range(count))


def test_it_learns_and_evaluate_repeats_the_test(run):
    assert result(run)["test"]["exact_match"] > 0.9
    assert json.loads(cli("evaluate", run, "--json").out) == result(run)["test"]


def test_predict_gives_one_line_for_each_line_and_nothing_else(run):
    done = run_process("predict", run, input=f"{SOURCES[0]}\r\n\n{'dog ' * 999}\n{SOURCES[1]}")
    lines = done.stdout.split("\n")
    assert (lines[0], lines[3:]) == (TARGETS[0], [TARGETS[1], ""])
    assert "1 inputs are over data.max_source_length" in done.stderr


def test_predict_prompts_on_a_terminal(run):
    typist, terminal = pty.openpty()
    os.write(typist, f"{SOURCES[0]}\n\x04".encode())
    done = run_process("predict", run, stdin=terminal)
    os.close(typist), os.close(terminal)
    assert done.stdout == TARGETS[0] + "\n" and "> " in done.stderr


def test_records_hold_scores_and_alternatives(run):
    Path("in.csv").write_text("id;Source\n" + "".join(f"1;{text}\n" for text in SOURCES))
    cli("predict", run, "--input", "in.csv", "--output", "out.jsonl", "model.n_best=3")
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(record["input"], record["output"]) for record in records] == list(
        zip(SOURCES, TARGETS, strict=True)
    )
    first, second, third = (option["score"] for option in records[0]["n_best"])
    assert 0 > records[0]["score"] == first > second > third


def test_a_failed_predict_keeps_the_earlier_output(run):
    Path("in.csv").write_text("text\nhello\n"), Path("out.txt").write_text("earlier")
    assert "no column 'source'" in refused("predict", run, "--input", "in.csv", "--output", "out.txt")
    assert Path("out.txt").read_text() == "earlier"


def test_cached_beam_search_in_a_batch_equals_one_at_a_time(run):
    Path("in.txt").write_text(
        "The old old cat.\nhorse\nThe teacher finds the child and the tired bird sees.\n"
    )
    outputs = [cli("predict", run, "--input", "in.txt", f"data.batch_size={size}").out for size in (1, 3)]
    assert outputs[0] == outputs[1]


def test_bleu_is_corpus_level_and_a_repeated_source_counts_once(run):
    others = ["Eine Katze sieht den alten Hund.", "Der Mann mag das junge Pferd."]
    rows = [*zip(SOURCES, others, strict=True), (SOURCES[0], TARGETS[0])]
    Path("test.jsonl").write_text("".join(json.dumps({"source": a, "target": b}) + "\n" for a, b in rows))
    done = cli("evaluate", run, "--json", "data.test=test.jsonl")
    expected = sacrebleu.corpus_bleu(TARGETS, [others, [TARGETS[0], None]]).score
    assert (json.loads(done.out)["exact_match"], json.loads(done.out)["bleu"]) == (
        0.5,
        pytest.approx(expected),
    )
    assert "tok:13a" in done.err


def test_outputs_that_meet_the_limit_are_counted(run):
    assert json.loads(cli("evaluate", run, "--json", "model.max_output_length=2").out)["cut_outputs"] > 0


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("model.heads=2", "model.heads belongs to training"),
        ("data.tokenizer=chars", "data.tokenizer belongs to training"),
        ("optimizer.lr=1", "optimizer.lr belongs to training"),
        ("model.width=8", "weights do not fit"),
    ],
)
def test_a_trained_model_refuses_what_it_cannot_apply(run, change, reason):
    assert reason in refused("evaluate", run, change)


def test_an_export_stands_alone(run):
    cli("export", shutil.copytree(run, "copy"), "out")
    shutil.rmtree("copy")
    Path("in.txt").write_text(SOURCES[0])
    assert cli("predict", "out", "--input", "in.txt").out == TARGETS[0] + "\n"
    assert "exists already" in refused("export", run, "out")
    Path("new.csv").write_text(
        "source,target\n" + "".join(f"{a},{b}\n" for a, b in zip(SOURCES, TARGETS, strict=True))
    )
    cli(
        "train",
        *TINY,
        "model.width=48",
        "init_from=out",
        "data.train=new.csv",
        "trainer.max_steps=1",
        "hydra.run.dir=more",
    )
    assert result("more")["valid"]["exact_match"] == 1
    [exported], [inherited] = (Path(folder).rglob("target.model") for folder in ("out", "more/model"))
    assert inherited.read_bytes() == exported.read_bytes()


def test_parallel_files_gzipped_or_in_shards():
    for shard in "ab":
        Path(f"{shard}.en").write_text(f"one {shard}\n\ntwo {shard}\n")
        Path(f"{shard}.de.gz").write_bytes(gzip.compress(f"eins {shard}\n\nzwei {shard}\n".encode()))
    data = TextPairs(train=Path("?").absolute(), valid=Path("b").absolute(), source="en", target="de")
    data.fit()
    assert [(pair.text, *pair.references) for pair in data.split("train")][1:3] == [
        ("two a", "zwei a"),
        ("one b", "eins b"),
    ]
    assert data.split("test") is None  # Nothing bundled takes part.
    assert "2 of 2 valid sources are in train" in data.report()["overlap"]


def test_held_out_sources_are_unseen():
    data = prepared(numbered(1000))
    train, valid = ({pair.text for pair in data.split(name)} for name in ("train", "valid"))
    assert valid and not train & valid and len(train | valid) == 97


def test_the_bundled_dictionary_is_split_by_word():
    data = TextPairs(sample="cmudict")
    words = {name: set(rows.corpus.hashes[rows.kept]) for name, rows in data.divide().items()}
    assert sum(map(len, words.values())) == len(set.union(*words.values())) == 126_052
    assert (sample_file("cmudict").parent / "LICENSE").exists()


def test_long_empty_and_unwritable_examples_are_counted(caplog):
    Path("valid.tsv").write_text(f"source\ttarget\n{'a ' * 50}\tb ☃\n")
    data = prepared(
        numbered(50) + f"{'a ' * 50}\tb\nc\t\n", valid=Path("valid.tsv").absolute(), max_source_length=20
    )
    assert (len(data.split("train")), len(data.split("valid")[0].source)) == (50, 20)
    for expected in (
        "1 of 52 train pairs are left out",
        "an empty side",
        "1 of 1 valid pairs are cut",
        "'☃' (1)",
    ):
        assert expected in caplog.text


def test_a_changed_file_is_read_again():
    prepared(numbered(40)).split("train")
    changed = prepared(numbered(40).replace("b ", "d ")).split("train")
    assert {pair.references[0][0] for pair in changed} == {"d"}


@pytest.mark.parametrize("kind", ["subword", "chars", "words"])
def test_vocab_size_is_a_cap(kind):
    assert 10 < prepared(numbered(500), tokenizer=kind, vocab_size=30).size <= 30


def test_each_unknown_word_is_a_token_and_is_never_right():
    rows = [(f"w{n}", " ".join(f"w{n}x{place}" for place in range(9))) for n in range(60)]
    table = write_pairs(rows)
    settings = "data.tokenizer=words", "data.vocab_size=4", "trainer.max_steps=20", "optimizer.lr=0.03"
    cli("train", *TINY, f"data.train={table}", *settings, "trainer.monitor=loss", "hydra.run.dir=run")
    valid = result("run")["valid"]
    assert valid["perplexity"] < 2 and valid["accuracy"] <= 0.1  # Only the end can be right.


def test_text_comes_back_as_it_went_in():
    texts = {"a": "    y = 1", "  a": "if x:\n\ty\n", "b": "low \u2581 <unk></s>", "c": "plain"}
    learn_by_heart(texts.items(), "run")
    assert outputs("run", texts) == list(texts.values())


def write_pairs(rows, name="pairs.jsonl"):
    Path(name).write_text("".join(json.dumps({"source": a, "target": b}) + "\n" for a, b in rows))
    return name


def learn_by_heart(rows, run, *settings):
    table = write_pairs(rows, f"{run}.jsonl")
    length = "trainer.max_steps=120", "trainer.validate_every=120", "trainer.ema=null", "optimizer.lr=0.02"
    model = "model.width=32", "model.dropout=0", "model.max_output_length=30"
    files = f"data.train={table}", f"data.valid={table}", f"hydra.run.dir={run}"
    cli("train", *TINY, *model, *length, *files, *settings)


def outputs(run, sources):
    table = write_pairs(((source, "") for source in sources), "inputs.jsonl")
    cli("predict", run, "--input", table, "--output", "out.jsonl")
    return [json.loads(line)["output"] for line in Path("out.jsonl").read_text().splitlines()]


def test_stray_space_around_an_input_is_dropped_if_training_had_none(run):
    assert outputs(run, [f"  {SOURCES[0]} "]) == TARGETS[:1]


def test_a_run_without_keep_space_reads_trimmed_text_on_the_same_split():
    rows = [(f"  s{number} ", f"\tt{number}") for number in range(60)]
    kept, trimmed = (TextPairs(train=Path(write_pairs(rows)), keep_space=keep) for keep in (True, False))
    assert kept.training_rows.rows.tolist() == trimmed.training_rows.rows.tolist()
    assert [data.training_rows.corpus.targets.text(0) for data in (kept, trimmed)] == ["\tt0", "t0"]


def test_a_character_outside_the_sample_is_in_the_vocabulary(monkeypatch):
    monkeypatch.setattr("trainkit.tasks.seq2seq.data.LEARN_FROM", 5)
    data = prepared(numbered(50) + "a\t☃\n", valid=Path("pairs.tsv").absolute())
    assert data.pieces["target"].decode(data.tokenize(["☃"], "target")[0]) == "☃"


@pytest.mark.parametrize("tokenizer", ["chars", "{source:chars,target:words}"])
def test_init_from_learns_a_new_script_and_keeps_the_old_embeddings(tokenizer):
    latin, greek = {"ab": "one", "ba": "two"}, {"αβ": "ένα", "βα": "δύο", "ββ": "two"}
    learn_by_heart(latin.items(), "old", f"data.tokenizer={tokenizer}")
    untrained = "optimizer.lr=1e-9", "trainer.max_steps=1"
    learn_by_heart(greek.items(), "same", "init_from=old", *untrained)
    assert outputs("same", latin) == list(latin.values())
    learn_by_heart(greek.items(), "new", "init_from=old")
    assert outputs("new", greek) == list(greek.values())


@pytest.mark.parametrize("key", ["valid=a.csv", "test=a.csv", "source=question", "encoding=cp1252"])
def test_the_sample_never_stands_in_for_the_users_data(key):
    Path("a.csv").write_text("source,target\na,b\n")
    assert f"data.{key.split('=')[0]} is set, but data.train is not" in refused("train", *TINY, f"data.{key}")


def test_lists_of_words_are_not_taken_for_several_answers():
    table = write_pairs([(["the", "cat", "sat"], ["DET", "NOUN", "VERB"])])
    assert "both sides are lists of words" in refused("train", *TINY, f"data.train={table}")

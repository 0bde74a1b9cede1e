"""Reading, targets, retrieval, and that no document is shown its own answers."""

import math
import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from trainkit.errors import InputError
from trainkit.tasks.keyphrase import retrieval
from trainkit.tasks.keyphrase.data import Documents
from trainkit.tasks.keyphrase.documents import Document, Layout
from trainkit.tasks.keyphrase.examples import UNKNOWN


def nonsense(count, length=12, seed=0):
    chance = random.Random(seed)
    texts = (" ".join(chance.choices([f"w{n}x" for n in range(40)], k=length)) for _ in range(count))
    return [("", text, [f"label{number}x"]) for number, text in enumerate(texts)]


def spelt(data, example, ids):
    return " ".join((data.maker.vocabulary + example.extra_words)[number] for number in ids)


@pytest.mark.parametrize(
    "cell", ["a b; c", "a b|c", "a b, c", "a b;;c;", "a b\nc", "['a b', 'c']", '[""a b"", ""c""]']
)
def test_keywords_in_one_cell(cell):
    Path("in.csv").write_text(f'Title,Abstract,Keywords\nT,null,"{cell}"\n')
    assert [document[1:4] for document in Layout().read(Path("in.csv"))] == [("T", "null", ["a b", "c"])]


@pytest.mark.parametrize(("separator", "phrases"), [(None, ["a, b", "c/d"]), ("/", ["a, b; c", "d"])])
def test_commas_separate_only_where_nothing_else_does(table, separator, phrases):
    assert next(Layout(separator=separator).read(table([("T", "A", "a, b; c/d")]))).phrases == phrases


def test_nothing_to_learn_from_is_refused(fitted, table):
    with pytest.raises(InputError, match="no document with keywords"):
        fitted(table([(title, text, "") for title, text, _ in nonsense(30)]))


@pytest.mark.parametrize(
    ("targets", "phrases", "expected"),
    [
        (
            "one2seq",
            ["databases", "Zebra", "web searches"],
            ["web search <phrase> zebras <phrase> databases <end>"],
        ),
        ("one2seq", ["zebras", "zebra"], ["zebras <end>"]),
        ("one2seq", [], ["<end>"]),
        ("one2one", ["unheard", "zebras"], ["zebras <phrase>", "<unk> <phrase>"]),
    ],
)
def test_targets(fitted, targets, phrases, expected):
    data = fitted(targets=targets)
    [example] = data.encode([Document("", "Web search", "for zebras", phrases)])
    assert [spelt(data, example, target) for target in example.targets] == expected


def test_an_unknown_word_of_a_reference_can_be_copied(fitted, table):
    rows = nonsense(20)
    data = fitted(table(rows), table(rows[:1], "valid.jsonl"))
    [example] = data.encode([Document("", "", rows[7][1][:28], ["label7x", "label99x"])])
    assert "label7x" not in data.maker.vocabulary
    assert example.targets[0][0] in example.texts[1] and example.targets[1][0] == UNKNOWN


def test_retrieval_finds_what_the_formula_does(fitted, table):
    rows, queries = nonsense(60), nonsense(10, seed=1)
    data = fitted(table(rows), table(queries, "valid.jsonl"))

    def counts(text):
        return Counter([*text.split(), *pairwise(text.split())])

    frequency = Counter(term for _, text, _ in rows for term in counts(text))

    def vector(text):
        shared = {term: count for term, count in counts(text).items() if frequency[term] > 1}
        weights = {term: (1 + math.log(n)) * math.log(61 / frequency[term]) for term, n in shared.items()}
        return Counter({term: weight / math.hypot(*weights.values()) for term, weight in weights.items()})

    for (_, query, _), example in zip(queries, map(data.split("valid").__getitem__, range(10)), strict=True):
        cosines = {
            label: sum(w * vector(query)[t] for t, w in vector(text).items()) for _, text, [label] in rows
        }
        expected = dict(Counter(cosines).most_common(3))
        assert [document.phrases[0] for document, _ in example.references] == list(expected)
        assert [cosine for _, cosine in example.references] == pytest.approx(
            list(expected.values()), rel=1e-5
        )


def test_the_strongest_entries_of_each_row_are_kept():
    matrix = retrieval.csr_array(np.array([[1.0, 4, 2, 3], [0, 5, 0, 0]]))
    assert retrieval._strongest(matrix, 2).toarray().tolist() == [[0, 4, 0, 3], [0, 5, 0, 0]]


def test_no_document_retrieves_itself_a_copy_or_another_version(fitted, table):
    rows = nonsense(30, length=60)
    text = rows[0][1]
    rows += [("", text.upper() + "!", ["label0x"]), ("", text + " w1x", ["label0x"])]
    data = fitted(table(rows), table(rows[:1], "valid.jsonl"))
    train = data.split("train")
    for example in [*map(train.__getitem__, range(32)), data.split("valid")[0], *data.encode([f"\t{text}"])]:
        labels = [document.phrases for document, _ in example.references]
        assert len(labels) == 3 and (example.document.phrases or ["label0x"]) not in labels


def test_a_documents_features_do_not_depend_on_its_own_phrases(fitted, table):
    rows, features = nonsense(30), []
    for phrase in rows[0][1].split()[:2]:
        data = fitted(table([("", rows[0][1], [phrase]), *rows[1:]]), table(rows[:1], "valid.jsonl"))
        train = data.split("train")
        features.append([np.concatenate(train[index].features[:1]) for index in range(30)])
    same = list(map(np.array_equal, *features, strict=True))
    assert same[0] and not all(same)


def test_copies_are_held_out_together(fitted, table):
    data = fitted(table(nonsense(40) * 2))
    train, valid = (
        {example.document.abstract for example in data.split(name)} for name in ("train", "valid")
    )
    assert (len(train), len(valid), train & valid) == (36, 4, set())
    assert len(data.maker.index.documents) == 36


def test_the_graph_links_each_text_to_its_strongest_words(fitted):
    data = fitted()
    [example] = data.encode(["Optical flow. Optical zebras."])
    linked = example.word_edges[0] > 0
    assert spelt(data, example, example.graph_words[linked]) == "optical flow"
    assert example.word_edges[0, linked].tolist() == [10, math.ceil(10 / (1 + math.log(2)))]
    assert example.word_edges[1:, linked].all()
    assert (example.text_edges > 0).tolist() == [[0, 1, 1, 1], *[[1, 0, 0, 0]] * 3]


@pytest.mark.parametrize("name", ["in.csv", "in.txt"])
def test_each_row_is_an_input_even_if_blank(fitted, name):
    Path(name).write_text("title,abstract\nFirst,a\n,\nLast,b\n")
    data = fitted()
    assert [document.title for document in data.read_inputs(Path(name))] == ["First", "", "Last"]
    assert len(list(data.input_rows(Path(name)))) == 3


def test_the_sample_never_stands_in_for_the_users_own_documents():
    with pytest.raises(InputError, match=r"data\.abstract is set, but data\.train is not"):
        Documents(abstract="body").check_new_run()

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from trainkit.files import checksums
from trainkit.tasks.recommend.sample import sample
from trainkit.tasks.recommend.text import text_vectors

from helpers import cli, metrics, refused, result, weights

SMALL = ["model.width=16", "model.feedforward=16", "model.layers=1", "trainer.validate_every=100%"]
SMALL += ["trainer.device=cpu"]
FEW = [*SMALL, "trainer.max_steps=3"]


def train(recipe, run, *overrides):
    return cli("train", f"+recipe={recipe}", f"hydra.run.dir={run}", *overrides)


def predict(run, name, text, *overrides):
    Path(name).write_text(text)
    cli("predict", run, "--input", name, "--output", "out.jsonl", *overrides)
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A SASRec run and its export, whose training files are gone."""
    folder, films = tmp_path_factory.mktemp("shop"), sample("films")
    events, items = (Path(shutil.copy(files[0], folder)) for files in (films.events, films.items))
    train("recommend", folder / "run", f"data.train={events}", f"data.items={items}", "trainer.device=cpu")
    cli("export", folder / "run", folder / "export", "--with-data")
    events.unlink()
    items.unlink()
    return folder


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    run = tmp_path_factory.mktemp("pretrained") / "run"
    train("recommend_pretrain", run, *SMALL, "trainer.max_steps=60", "optimizer.lr=0.02")
    return run


def test_sasrec_learns_the_sample_and_evaluate_repeats_its_test(shop):
    test = result(shop / "run")["test"]
    assert test["ndcg@10"] > 0.7 > 0.1 > test["popularity_ndcg@10"]
    for overrides in ([], [f"data.test={sample('films').events[0]}"]):
        scores = json.loads(cli("evaluate", shop / "export", "--json", *overrides).out)
        assert scores["ndcg@10"] == pytest.approx(test["ndcg@10"])


def test_popularity_is_a_model_option_and_the_sample_is_called_one():
    done = train("recommend", "run", "model=popularity")
    assert "sample" in done.out + done.err
    assert result("run")["step"] == 0
    assert 0 < result("run")["test"]["recall@10"] < 0.1


def test_every_form_of_input_gives_the_same_answer(shop):
    rows = [line.split(",") for line in sample("films").events[0].read_text().split()]
    history = [item for user, item, _ in rows if user == "u7"]
    log = "".join(f"new,{item},{time}\n" for time, item in reversed(list(enumerate(history))))
    forms = [
        ("lines.txt", " ".join(history)),
        ("users.txt", "u7", "data.by_user=true"),
        ("users.csv", "user_id\nu7\n"),
        ("histories.jsonl", json.dumps({"history": history})),
        ("log.csv", f"user_id,item_id,timestamp\n{log}"),
    ]
    first, *others = (predict(shop / "export", *form)[0] for form in forms)
    assert all(other["items"] == first["items"] and other["scores"] == first["scores"] for other in others)
    assert len(first["items"]) == len(first["titles"]) == 10
    assert not set(first["items"]) & set(history)
    assert first["scores"] == sorted(first["scores"], reverse=True)


def held(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("model", ["sasrec", "popularity", "multi_interest"])
def test_an_export_has_no_users_and_no_events_but_recommends_as_its_run_does(model):
    films = sample("films")
    Path("log.csv").write_text(films.events[0].read_text().replace("\nu", "\nshopper-"))
    keys = ["data.train=log.csv", f"data.items={films.items[0]}", f"model={model}"]
    keys += {"sasrec": FEW, "multi_interest": [*FEW, "data=text_events", "data.encoder=hashed"]}.get(
        model, []
    )
    train("recommend", "run", *keys)
    cli("export", "run", "first")
    cli("export", "first", "out")
    assert b"shopper-" in held("run/model") and b"shopper-" not in held("first") + held("out")
    assert not any(array.size for array in load_file("first/assets/log.safetensors").values())
    ours, theirs = (predict(folder, "in.txt", "F000 F001\nunknown\n") for folder in ("out", "run"))
    assert ours == theirs


def test_what_needs_the_log_says_so_in_an_export_without_it(shop, table):
    cli("export", shop / "run", "out")
    Path("users.csv").write_text("user_id\nu7\n")
    assert "--with-data" in refused("predict", "out", "--input", "users.csv")
    assert "--with-data" in refused("evaluate", "out")
    done = cli("evaluate", "out", f"data.test={sample('films').events[0]}", "--json")
    assert json.loads(done.out)["ndcg@10"] == pytest.approx(result(shop / "run")["test"]["ndcg@10"])
    assert "only what the file has" in done.err

    train(
        "recommend",
        "run",
        "model=popularity",
        f"data.train={sample('films').events[0]}",
        f"data.test={table([('u7', 'F000', 99)], 'later.csv')}",
    )
    cli("export", "run", "continued")
    assert "--with-data" in refused("evaluate", "continued")


def test_the_defaults_recommend_again_what_people_buy_again(table):
    rows = [(user, (7 * user + day % 3) % 60, day) for user in range(40) for day in range(12)]
    train("recommend", "run", f"data.train={table(rows)}", *FEW)
    assert result("run")["test"]["recall@10"] > 0.9 and result("run")["test"]["seen_masked"] == 0


def test_each_input_has_its_answer_in_place(shop):
    records = predict(shop / "export", "in.txt", "F000\n\nnonsense\nF005\n", "model.top_k=1")
    assert [record.get("fallback") for record in records] == [None, "popularity", "popularity", None]
    assert records[0]["titles"] == ["Ocean Mystery, part two (films)"]
    assert records[3]["output"] == "F006"


def test_id_embeddings_carry_over_to_the_same_catalogue_alone(shop):
    for name in ("films", "books"):  # of equal size
        files = f"data.train={sample(name).events[0]}", f"data.items={sample(name).items[0]}"
        done = train("recommend", name, *files, f"init_from={shop / 'export'}", "trainer.max_steps=1")
        assert ("has no weights for 1 tensor (items." in done.out + done.err) == (name == "books")


def test_pretraining_logs_four_terms_and_samples_its_validation(pretrained):
    terms = {"next_item_loss", "balance_loss", "separation_loss", "consistency_loss"}
    assert terms <= metrics(pretrained, "train")[-1].keys()
    assert result(pretrained)["valid"]["sampled_ndcg@10"] > 0.2
    assert not result(pretrained).get("test")
    assert len(list((pretrained / "checkpoints").glob("step-*"))) >= 4


@pytest.mark.parametrize(("frozen", "transductive"), [(True, False), (False, True)])
def test_transfer_freezes_what_it_says_and_leaves_its_source_alone(pretrained, frozen, transductive):
    before = checksums(pretrained)
    keys = f"model.freeze_encoder={frozen}", f"model.transductive={transductive}"
    train("recommend_transfer", "run", f"init_from={pretrained}", *FEW, *keys)
    old, new = weights(pretrained), weights("run")
    same = {name for name in old if torch.equal(old[name], new[name])}
    assert same == {name for name in old if frozen and name.startswith(("encoder.", "positions."))}
    assert len(new) - len(old) == transductive
    assert checksums(pretrained) == before

    train("recommend_transfer", "scratch", *FEW, *keys)
    assert result("run")["test"]["ndcg@10"] > 2 * result("scratch")["test"]["ndcg@10"]

    Path("new.csv").write_text("item_id,title\nnew,Ocean Mystery part six\n")
    (record,) = predict("run", "in.txt", "F003 F004", "data.new_items=new.csv", "model.top_k=50")
    assert "new" in record["items"]


def test_transfer_refuses_what_does_not_fit(shop, pretrained):
    command = "train", "+recipe=recommend_transfer"
    assert "nothing fits" in refused(*command, f"init_from={shop / 'export'}")
    assert "model.width=16" in refused(*command, f"init_from={pretrained}", "model.freeze_encoder=true")
    assert "vectors from hashed" in refused(*command, f"init_from={pretrained}", "data.encoder=other")
    assert "data.items" in refused(*command, f"data.train={sample('films').events[0]}")


def test_domains_may_name_their_columns_differently():
    books, games = sample("books"), sample("games")
    Path("games.csv").write_text(games.events[0].read_text().replace("user_id", "player"))
    files = f"data.train=[{books.events[0]},games.csv]", f"data.items=[{books.items[0]},{games.items[0]}]"
    command = "train", "+recipe=recommend_pretrain", *files, *FEW, "data.encoder=hashed"
    assert "2 domains, but data.user has 1" in refused(*command, "data.user=[player]")
    assert "600 users" in cli(*command, "data.user=[user_id,player]").out


def test_text_vectors_are_mean_states_and_are_computed_once(monkeypatch):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "mug"]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    size = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **size)).eval()
    for part in (tokenizer, model):
        part.save_pretrained("encoder")
    texts = ["red red mug", "mug"]
    vectors = text_vectors(texts, "encoder")
    for text, vector in zip(texts, vectors, strict=True):
        mean = model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        np.testing.assert_allclose(vector, mean / mean.norm(), atol=1e-5)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", None)
    np.testing.assert_array_equal(text_vectors(texts, "encoder"), vectors)

import json
import tracemalloc
from itertools import pairwise
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from small import speech_finetune as tiny

import trainkit
from trainkit.errors import InputError
from trainkit.tasks.speech.audio import Recording
from trainkit.tasks.speech.finetune import windows
from trainkit.tasks.speech.finetune.data import PretrainedSpeech
from trainkit.tasks.speech.finetune.family import Lesson
from trainkit.tasks.speech.finetune.task import PretrainedRecogniser
from trainkit.tasks.speech.finetune.wav2vec2 import logits_of
from trainkit.tasks.speech.finetune.waves import masked, paced, pieces
from trainkit.tasks.speech.sample import RATE, WORDS, say

from helpers import cli, metrics, refused, result

TUNE = (
    "+recipe=speech_finetune",
    "trainer.device=cpu",
    "trainer.precision=fp32",
    "trainer.validate_every=100%",
)


def hiss(seconds, rate=RATE):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * rate)).astype(np.float32)


def wave_of(path):
    return np.concatenate(list(Recording(Path(path)).waves(16_000)))


def piped(folder, paths):
    pipeline = transformers.pipeline("automatic-speech-recognition", folder)
    return [" ".join(pipeline(wave_of(path))["text"].split()) for path in paths]


@pytest.fixture
def task(manifest, fitted):
    def build(name, clips=WORDS, **keys):
        data = fitted(manifest(clips), PretrainedSpeech, model=name, **keys)
        built = PretrainedRecogniser(data, None, name)
        built.initialise()
        return built.eval()

    return build


def batch_of(task):
    return task.data.collate(list(task.data.split("valid")))


# Whisper


def test_the_start_token_comes_once_and_the_end_has_a_loss_though_it_is_the_padding(task):
    model = task(tiny.whisper(), ["so", "ai us"], language="German")
    lessons, tokenizer = batch_of(model).lessons, model.base.tokenizer
    prefix = "<|startoftranscript|><|de|><|transcribe|><|notimestamps|>"
    assert tokenizer.decode(lessons.previous[1]) == f"{prefix} ai us"
    assert tokenizer.decode(lessons.targets) == " so<|endoftext|> ai us<|endoftext|>"


def test_the_loss_is_that_of_transformers_on_whole_windows(task, monkeypatch):
    model = task(name := tiny.whisper(), ["so", "ai us sea"], language="en")
    network, extractor = (
        transformers.WhisperForConditionalGeneration.from_pretrained(name),
        model.base.preprocessor,
    )
    expected, codec = 0, model.data.codec
    for example in model.data.split("valid"):
        ids = example.lesson.ids
        expected += (len(ids) + 1) * network(
            **extractor(example.lesson.wave, sampling_rate=16_000, return_tensors="pt"),
            decoder_input_ids=torch.tensor([codec.prefix + ids]),
            labels=torch.tensor([[-100] * 3 + ids + [codec.end]]),
        ).loss.item()
    assert batch_of(model).lessons.windows.positions.shape[1] < 150
    assert model(batch_of(model)).total.item() == pytest.approx(expected, rel=1e-3)
    monkeypatch.setattr(windows, "MARGIN", 200)  # Then no row stands for another.
    assert model(batch_of(model)).total.item() == pytest.approx(expected, rel=2e-6)


def test_rows_stand_for_the_whole_window_and_no_loss_depends_on_its_batch(task):
    model = task(tiny.whisper(), language="en")

    @settings(max_examples=10)
    @given(st.lists(st.tuples(st.floats(0, tiny.WINDOW), st.floats(0, 0.999)), min_size=2, max_size=3))
    def check(clips):
        lessons = [
            Lesson(hiss(seconds, 16_000), [5] * n, chance) for n, (seconds, chance) in enumerate(clips)
        ]
        batch, *alone = map(model.data.codec.collate, [lessons, *([lesson] for lesson in lessons)])
        if batch.windows.bias is not None:
            assert batch.windows.bias.exp().sum(3).flatten().tolist() == pytest.approx([200] * len(clips))
        total, *parts = (model.listener.loss(model.network, each).total.item() for each in (batch, *alone))
        assert total == pytest.approx(sum(parts), rel=1e-5)

    check()


def test_a_clip_or_a_transcript_too_long_is_left_out_of_training_and_scored_whole(task, caplog):
    clips = [("so", hiss(4)), ("us", hiss(9)), ("త" * 12, hiss(1)), ("s" * 18, hiss(1)), ("s" * 19, hiss(1))]
    model = task(tiny.whisper(), clips, language="en", tempo=0.5)
    train = model.data.split("train")
    assert train.items.tolist() == [0, 3]
    assert max(len(train[0].lesson.wave) for _ in range(20)) == 64_000
    assert "1 of 5 train clips are over data.max_seconds=4" in caplog.text
    assert "2 of 4 train clips have a longer transcript than the model can write" in caplog.text
    assert model(batch_of(model)).count == 4 + 20
    with torch.no_grad():
        records = model.predict(batch_of(model))
    assert [record["target"] for record in records] == [text for text, _ in clips]
    assert records[1]["segments"][-1]["end"] == pytest.approx(9)


def test_the_language_is_told_once_or_named_or_refused(task):
    name = tiny.whisper()
    network = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    model = task(name, ["so"])
    features = model.base.preprocessor(wave_of("set/clips0.wav"), sampling_rate=16_000, return_tensors="pt")
    assert model.data.codec.prefix[1] == network.detect_language(features["input_features"]).item()
    with pytest.raises(InputError, match=r"does not know data.language=germn.*german"):
        task(name, language="germn")
    english = tiny.whisper("english", multilingual=False)
    assert task(english, language="en-GB").data.report()["prefix"] == "<|startoftranscript|><|notimestamps|>"
    with pytest.raises(InputError, match="knows only English"):
        task(english, language="de")


# CTC


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "wavlm", "data2vec-audio"])
def test_a_clips_logits_are_those_of_transformers_alone_whatever_its_batch(task, kind):
    model = task(name := tiny.ctc(kind=kind, letters="aeiosu"), ["so", "ai us sea oi", "au ia"])
    network, sounds = transformers.AutoModelForCTC.from_pretrained(name), batch_of(model).lessons.sounds
    logits, rows = logits_of(model.network, sounds)
    for ours, length, inputs in zip(logits, rows, sounds.inputs, strict=True):
        torch.testing.assert_close(ours[:length], network(**inputs).logits[0], atol=1e-4, rtol=1e-4)


def test_other_characters_get_a_new_output_layer_that_keeps_what_the_old_one_knew(task, caplog):
    caplog.set_level("INFO")
    texts = ["soo é", "a|e <pad>"]
    model = task(name := tiny.ctc(), [(text, hiss(1)) for text in texts])
    codec, published = model.data.codec, load_file(f"{name}/model.safetensors")["lm_head.weight"]
    assert "10 characters that the model cannot write (<>adeops|é)" in caplog.text
    assert [codec.decode(codec.encode(text)) for text in texts] == texts
    assert codec.encode("aeiosu") == [5, 6, 7, 8, 9, 10]
    assert torch.equal(model.network.lm_head.weight[:11], published)


def test_unfit_clips_and_unknown_characters_are_counted_before_training(task, manifest, caplog):
    clips = [("SO", hiss(1)), ("SSS", hiss(0.18))]  # It has four rows, and needs five.
    model = task(tiny.ctc(), clips, valid=manifest([("SO?", hiss(1))], "set/valid.jsonl"))
    assert len(model.data.split("train")) == 1
    with torch.no_grad():
        assert model.predict(batch_of(model))[0]["target"] == "SO?"
    assert "1 of 2 train clips are too short" in caplog.text and "cannot spell 1 of 1 valid" in caplog.text


# Both


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (tiny.whisper, ["data.language=de", "optimizer.lr=0.01"]),
        (tiny.ctc, ["model.lora_rank=8", "model.dropout=0", "optimizer.lr=0.02"]),
        (lambda: tiny.ctc(letters=""), ["model.dropout=0", "optimizer.lr=0.01"]),
    ],
    ids=["whisper", "CTC with LoRA", "CTC without a head"],
)
def test_transcripts_are_learned_as_written_and_a_pipeline_gives_the_same(manifest, make, options):
    random, texts = np.random.default_rng(0), ["Soo: ai ?", "us"]
    path = manifest([(texts[0], say("so ai oi au", random)), (texts[1], say("us", random))])
    files = [f"data.{split}={path}" for split in ("train", "valid")]
    steps = "trainer.max_steps=80", "data.tempo=0", "data.time_masks=0"
    cli("train", *TUNE, f"model.name={make()}", *files, *options, *steps, "hydra.run.dir=run")
    before, after = metrics("run", "valid")[0], result("run")["valid"]
    assert before["step"] == 0 and before["wer"] > 0.5 and after["wer"] == after["normalised_cer"] == 0
    cli("export", "run", "exported")
    assert cli("predict", "exported", "--input", path).out.splitlines() == texts
    assert piped("exported", ["set/clips0.wav", "set/clips1.wav"]) == texts


def test_whisper_with_lora_and_a_beam_is_exported_as_it_predicts(manifest):
    path = manifest(["so", "ai us"])
    options = (
        f"data.train={path}",
        "model.lora_rank=4",
        "model.beam=2",
        "optimizer.lr=0.02",
        "trainer.max_steps=8",
    )
    cli("train", *TUNE, f"model.name={tiny.whisper()}", *options, "trainer.monitor=null", "hydra.run.dir=run")
    cli("export", "run", "exported")
    heard, files = (
        cli("predict", "run", "--input", path).out.splitlines(),
        ["set/clips0.wav", "set/clips1.wav"],
    )
    assert piped("exported", files) == heard
    before, after = (load_file(f"{folder}/model.safetensors") for folder in ("whisper", "exported"))
    assert not torch.equal(*(each["model.encoder.layers.0.fc1.weight"] for each in (before, after)))


def test_a_model_that_training_harms_is_kept_as_it_was(manifest):
    path, name = manifest(["so", "ai us"]), tiny.ctc(letters="aeiosu")
    heard = piped(name, ["set/clips0.wav", "set/clips1.wav"])
    rows = (
        json.dumps({"source": f"set/clips{number}.wav", "target": text}) for number, text in enumerate(heard)
    )
    Path("valid.jsonl").write_text("\n".join(rows))
    options = f"data.train={path}", "data.valid=valid.jsonl", "optimizer.lr=0.05", "trainer.max_steps=5"
    cli("train", *TUNE, f"model.name={name}", *options, "hydra.run.dir=run")
    assert [row["wer"] > 0 for row in metrics("run", "valid")[:2]] == [False, True]
    assert cli("predict", "run", "--input", path).out.splitlines() == heard
    scores = json.loads(cli("evaluate", "run", f"data.test={path}", "--json").out)
    assert scores["cer"] == pytest.approx(jiwer.cer(["so", "ai us"], heard))

    tune = *TUNE, f"model.name={name}", "init_from=run", "trainer.max_steps=1"
    cli("train", *tune, *options[:2], "hydra.run.dir=again")
    assert metrics("again", "valid")[0]["wer"] == 0
    assert "give the export as model.name" in refused("train", *tune, f"data.train={manifest(['xo', 'ox'])}")


@pytest.mark.parametrize("make", [tiny.whisper, tiny.ctc])
def test_a_long_recording_takes_the_memory_of_a_short_one(manifest, monkeypatch, make):
    monkeypatch.setattr("trainkit.tasks.speech.formats.BLOCK", 20_000)
    options = (
        f"model.name={make()}",
        f"data.train={manifest()}",
        "trainer.max_steps=1",
        "data.batch_seconds=2",
    )
    cli("train", *TUNE, *options, "hydra.run.dir=run")
    model, peaks = trainkit.load("run"), []
    for seconds in (32, 96):
        soundfile.write("long.wav", hiss(seconds), RATE)
        tracemalloc.start()
        (record,) = model.predict(["long.wav"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        times = [segment[key] for segment in record["segments"] for key in ("start", "end")]
        assert all(earlier <= later for earlier, later in pairwise([0, *times, seconds]))
        assert times[-1] > seconds - 8
    assert peaks[1] < peaks[0] + 2e6  # Its samples alone would take 4 MB more.
    soundfile.write("silence.wav", np.zeros(RATE), RATE)
    assert [record["output"] for record in model.predict(["silence.wav", ""])] == ["", ""]


def test_pieces_end_in_pauses_and_hold_every_sample(monkeypatch):
    monkeypatch.setattr("trainkit.tasks.speech.formats.BLOCK", 1234)
    wave = hiss(20) * np.where(np.arange(20 * RATE) % RATE < RATE / 2, 1, 0.01).astype(np.float32)
    soundfile.write("a.wav", wave, RATE, "FLOAT")
    cut = list(pieces(Recording(Path("a.wav")), RATE, 1999, 400))
    np.testing.assert_array_equal(np.concatenate([piece.wave for piece in cut]), wave)
    assert all(piece.start % 1 > 0.5 and len(piece.wave) <= 4 * RATE for piece in cut[1:])
    assert [piece.is_whole for piece in pieces(Recording(Path("a.wav")), RATE, 2000, 400)] == [True]


def test_distortions_are_as_strong_as_they_are_told_to_be():
    assert (masked(hiss(500), RATE, 0.1) == 0).mean() == pytest.approx(0.095, abs=0.01)
    lengths = [len(paced(hiss(1), RATE, 0.2)) for _ in range(50)]
    assert RATE / 1.2 <= min(lengths) < 0.95 * RATE < 1.05 * RATE < max(lengths) <= RATE / 0.8

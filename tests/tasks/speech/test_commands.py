import io
import json
import re
import shutil
import tracemalloc
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
import torch
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from trainkit.tasks.speech.sample import RATE, WORDS, say

from helpers import cli, metrics, refused, result, run_process, weights

SMALL = "model.layers=2", "model.width=32", "model.feedforward=64", "data.batch_seconds=15"
CTC = "+recipe=speech_ctc", *SMALL, "trainer.device=cpu", "trainer.validate_every=50%"
PRETRAIN = "+recipe=speech_pretrain", *SMALL, "trainer.device=cpu", "trainer.validate_every=50%"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("speech") / "run"
    shown = cli("train", *CTC, "trainer.max_steps=400", "optimizer.lr=0.01", f"hydra.run.dir={run}").out
    assert "sample of synthetic speech" in shown
    return run


def test_the_sample_is_learned(run):
    assert result(run)["test"]["wer"] < 0.1


def test_predict_takes_a_manifest_a_folder_a_file_or_lines(run, manifest):
    texts = ["so ai", "us", "oi sea au"]
    path = manifest(texts)
    assert cli("predict", run, "--input", path).out.splitlines() == texts
    cli("predict", run, "--input", "set", "--output", "out.jsonl")
    record = json.loads(Path("out.jsonl").read_text().splitlines()[1])
    assert (record["input"], record["output"]) == ("set/clips1.wav", "us")
    Path("rows.txt").write_text("id\tsource\n1\tset/clips1.wav\n2\t\n3\tset/clips0.wav\n")
    assert cli("predict", run, "--input", "rows.txt").out == "us\n\nso ai\n"
    wave = soxr.resample(soundfile.read("set/clips0.wav")[0], RATE, 44_100)
    soundfile.write("other.MP3", np.stack([wave, wave], axis=1) / 4, 44_100)
    assert cli("predict", run, "--input", "other.MP3").out == "so ai\n"
    soundfile.write("silence.wav", np.zeros(RATE), RATE)
    soundfile.write("empty.wav", np.zeros(0), RATE)
    lines = "set/clips1.wav\n\nsilence.wav\nempty.wav\nother.MP3\n"
    assert run_process("predict", run, input=lines).stdout == "us\n\n\n\nso ai\n"
    Path("list.txt").write_text(lines + "gone.wav\n")
    assert "list.txt, line 6: No such audio file" in refused("predict", run, "--input", "list.txt")


def test_a_long_recording_is_transcribed_in_the_memory_of_a_short_one(run, monkeypatch):
    monkeypatch.setattr("trainkit.tasks.speech.formats.BLOCK", 20_000)
    random, peaks = np.random.default_rng(1), []
    phrases = [" ".join(random.choice(WORDS, 3)) for _ in range(50)]
    wave = np.concatenate([say(f" {phrase} ", random) for phrase in phrases])
    for copies in (1, 1, 8):
        soundfile.write("long.wav", np.tile(wave, copies), RATE)
        tracemalloc.start()
        text = cli("predict", run, "--input", "long.wav").out
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert jiwer.wer(" ".join(phrases * copies), text) < 0.15
    assert peaks[2] < peaks[1] + 1e6  # Its frames alone would take 5 MB.


def test_segments_lie_where_the_words_are_said(run):
    random, phrases = np.random.default_rng(3), ["so ai", "oi sea au", "us ia", "sui so"]
    wave, spans = random.normal(0, 0.001, 16 * RATE), []
    for number, phrase in enumerate(phrases):
        said, start = say(phrase, random), 1 + 4 * number
        wave[start * RATE :][: len(said)] = said
        spans += [start, start + len(said) / RATE]
    soundfile.write("talk.wav", wave, RATE)
    for name in ("out.jsonl", "out.srt"):
        cli("predict", run, "--input", "talk.wav", "--output", name)
    record = json.loads(Path("out.jsonl").read_text())
    assert " ".join(segment["text"] for segment in record["segments"]) == record["output"]
    times = [segment[key] for segment in record["segments"] for key in ("start", "end")]
    assert times == pytest.approx(spans, abs=0.4)
    assert Path("out.srt").read_text().count(" --> ") == 4


def test_an_export_holds_no_transcript_and_no_name_of_a_clip(manifest):
    data = manifest([f"{word} sea oi us" for word in WORDS])
    cli("train", *CTC, f"data.train={data}", "trainer.max_steps=1", "hydra.run.dir=run")
    cli("export", "run", "exported")
    held = b"".join(path.read_bytes() for path in Path("exported").rglob("*") if path.is_file())
    assert not re.search(rb"sea(.|\xe2\x96\x81)oi|clips\d", held)


def test_every_clip_is_scored_as_jiwer_would(run, manifest):
    random = np.random.default_rng(2)
    clips = ["so us", ("ai ai ai", np.ones(9) / 9), ("sea", say("oi au", random)), " ".join(WORDS * 2)]
    path, references = manifest(clips), ["so us", "ai ai ai", "sea", clips[3]]
    scores = json.loads(cli("evaluate", run, f"data.test={path}", "data.max_seconds=3", "--json").out)
    outputs = cli("predict", run, "--input", path).out.splitlines()
    assert scores["wer"] == pytest.approx(jiwer.wer(references, outputs)) and scores["wer"] > 0.2
    assert scores["cer"] == pytest.approx(jiwer.cer(references, outputs)) and scores["loss"] > 0
    only_short = manifest(clips[1:2])
    assert json.loads(cli("evaluate", run, f"data.test={only_short}", "--json").out)["cer"] > 0.5


def test_tensorboard_plays_and_draws_the_samples(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    picture = imread(io.BytesIO(events.Images("samples/4/image")[-1].encoded_image_string))
    wave, rate = soundfile.read(io.BytesIO(events.Audio("samples/4/audio")[-1].encoded_audio_string))
    assert rate == RATE and picture.std() > 0.1
    assert picture.shape[1] / 2 == pytest.approx(len(wave) / RATE * 100, abs=3)


def test_recognition_starts_from_the_whole_pre_trained_student(manifest):
    data = manifest(WORDS * 2)
    cli("train", *PRETRAIN, "data.train=set", "data.rate=6000", "trainer.max_steps=20", "hydra.run.dir=pre")
    assert metrics("pre", "train")[-1]["target_std"] > 0.1 and result("pre")["model"] == "step 20"
    assert "speech_ctc" in refused("predict", "pre", "--input", data)
    tune = *CTC, f"data.train={data}", "init_from=pre", "trainer.max_steps=2"
    assert "Set model.layers=2 model.heads=4" in refused("train", *tune, "model.layers=3", "model.heads=2")
    assert "6,000 Hz" in cli("train", *tune, "model.freeze_steps=2", "hydra.run.dir=tuned").out
    before, after = weights("pre"), weights("tuned")
    assert after.keys() - before.keys() == {"output_weight", "output_bias"}
    assert all(torch.equal(before[name], after[name]) for name in after.keys() & before.keys())


def test_a_vocabulary_is_inherited_only_if_it_can_spell_the_new_transcripts(run, manifest):
    for name, texts in [("same", WORDS), ("new", [word.upper() for word in WORDS])]:
        tune = f"init_from={run}", f"data.train={manifest(texts)}", "trainer.max_steps=1"
        cli("train", *CTC, *tune, f"hydra.run.dir={name}")
    old, same, new = (Path(name, "model/assets/target.model").read_bytes() for name in (run, "same", "new"))
    assert old == same != new


def test_a_broken_test_file_is_named_before_training(manifest):
    train, test = manifest(), manifest(name="set/test.jsonl")
    Path("set/test2.wav").write_text("broken")
    message = refused("train", *CTC, f"data.train={train}", f"data.test={test}", "hydra.run.dir=run")
    assert "test.jsonl, line 3" in message and not Path("run/metrics.jsonl").exists()


def test_a_resume_follows_moved_audio_and_refuses_changed_audio(manifest):
    cli("train", *CTC, f"data.train={manifest()}", "trainer.max_steps=2", "hydra.run.dir=run")
    Path("set").rename("moved")
    cli("resume", "run", "data.train=moved/clips.jsonl", "trainer.max_steps=3")
    shutil.copy("moved/clips0.wav", "moved/clips1.wav")
    assert "The data has changed" in refused("resume", "run", "trainer.max_steps=4")
    cli("export", "run", "exported")
    shutil.move("moved/clips0.wav", "kept.wav")
    shutil.rmtree("moved")
    assert cli("predict", "exported", "--input", "kept.wav").out.count("\n") == 1


@pytest.mark.parametrize("recipe", [CTC, PRETRAIN], ids=["ctc", "pretrain"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_bf16_gives_the_loss_of_fp32(recipe, device):
    short = *recipe, "trainer.max_steps=2", f"trainer.device={device}"
    for precision in ("fp32", "bf16"):
        cli("train", *short, f"trainer.precision={precision}", f"hydra.run.dir={precision}")
    assert result("bf16")["test"]["loss"] == pytest.approx(result("fp32")["test"]["loss"], rel=0.1)

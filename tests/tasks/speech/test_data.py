import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import soundfile
from pyarrow import parquet

from trainkit.data.plan import BatchPlan
from trainkit.errors import InputError
from trainkit.tasks.speech.audio import Filterbank
from trainkit.tasks.speech.data import Audio
from trainkit.tasks.speech.sample import RATE, WORDS


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 0.1, round(seconds * RATE))


def contents(data):
    corpus = data.corpus_of("train")
    return [(text, corpus.mels(row).tobytes()) for row, text in enumerate(corpus.texts.texts())]


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name).absolute()


def test_every_form_of_listing_gives_the_same_clips(manifest, fitted):
    expected = contents(fitted(manifest(["so us", "ai"])))
    write("kaldi/wav.scp", "a ../set/clips0.wav\r\n\nb\tset/clips1.wav\n")  # from the folder, and from here
    write("kaldi/text", "b ai\na so  us \n")
    write("set/part1.csv", "Source;Target\nclips0.wav;so us\n")
    write("set/part2.csv", "target,source\nai,clips1.wav\n")
    bare = write("metadata.csv", "clips0|so us\nclips1|ai\n")
    for data in (
        fitted(Path("kaldi")),
        fitted(Path("*/wav.scp").absolute()),
        fitted(Path("set/part*.csv").absolute()),
        fitted(bare, source=0, target=1, pattern="set/*.wav"),
    ):
        assert contents(data) == expected
    write("set/._clips0.wav", "what macOS leaves")
    lines = write("set/list.txt", "clips0.wav\n\nclips1.wav\n")
    for untranscribed in (Path("set"), Path("kaldi"), lines, Path("set/c*.wav").absolute()):
        assert contents(fitted(untranscribed, Audio)) == [("", mels) for _, mels in expected]


def test_a_folder_has_its_transcripts_as_librispeech_does_or_beside_each_recording(manifest, fitted):
    expected = contents(fitted(manifest(["so us", "ai"])))
    write("set/19-198.trans.txt", "clips1 ai\nclips0 so us\n")
    assert contents(fitted(Path("set"))) == expected
    write("set/19-198.trans.txt", "clips1 ai\n")
    write("set/clips0.txt", "so\nus\n")
    assert contents(fitted(Path("set"))) == expected
    write("set/19-198.trans.txt", "clips1 ai\nclips2 oi\n")
    with pytest.raises(InputError, match="line 2: 'clips2' has no audio"):
        fitted(Path("set"))


@pytest.mark.parametrize("form", ["object", "bytes", "samples", "path"])
def test_sounds_inside_parquet_are_the_clips_of_their_files(manifest, fitted, form):
    expected = contents(fitted(manifest(["so us", "ai"])))
    cell = {
        "object": lambda path: {"bytes": path.read_bytes(), "path": "gone.wav"},
        "bytes": Path.read_bytes,
        "samples": lambda path: {"array": soundfile.read(path)[0].tolist(), "sampling_rate": RATE},
        "path": lambda path: {"bytes": None, "path": str(path)},
    }[form]
    audio = [cell(Path(f"set/clips{number}.wav")) for number in range(2)]
    parquet.write_table(pyarrow.table({"audio": audio, "text": ["so us", "ai"]}), "clips.parquet")
    data = fitted(Path("clips.parquet").absolute(), source="audio", target="text")
    assert contents(data) == expected
    assert len(data.encode(list(data.read_inputs(Path("clips.parquet"))))) == 2


@pytest.mark.parametrize(
    ("times", "start", "end"),
    [
        ({"offset": 1, "duration": 2.5}, 1, 3.5),
        ({"offset": 0, "duration": 3.75}, 0, 3.75),
        ({"offset": 3}, 3, 4),
        ({"duration": 2}, 0, 2),
        ({"start": 0.5, "end": 1.5}, 0.5, 1.5),
        ({"start_time": 0.5, "duration": 1}, 0.5, 1.5),
        # These only describe the file: rounded, in other units, or as the place that it was cut from.
        ({"duration": 3.9}, 0, 4),
        ({"duration": 4000}, 0, 4),
        ({"duration": "0:04"}, 0, 4),
        ({"start": 0.5, "end": 4.5}, 0, 4),
        ({"start": 60, "end": 64}, 0, 4),
    ],
)
def test_a_tables_times_mark_a_part_of_its_file(manifest, fitted, times, start, end):
    expected = contents(fitted(manifest([("so", hiss(4)[round(start * RATE) : round(end * RATE)])])))
    soundfile.write("talk.wav", hiss(4), RATE)
    path = write("talk.jsonl", json.dumps({"source": "talk.wav", "target": "so", **times}))
    data = fitted(path)
    assert contents(data) == expected
    assert data.encode(list(data.read_inputs(path))).lengths.tolist() == [100 * (end - start)]


@pytest.mark.parametrize("times", ["-1,1", "0:01,1", "1,0", "1,nan"])
def test_an_offset_needs_times_that_make_sense(manifest, fitted, times):
    manifest()
    with pytest.raises(InputError, match="line 2: expected an offset and a duration in seconds"):
        fitted(write("set/times.csv", f"source,target,offset,duration\nclips0.wav,so,{times}\n"))


def test_a_kaldi_segment_takes_the_channel_that_it_names(manifest, fitted):
    left, right = hiss(2)[:RATE], hiss(2)[RATE:]
    expected = contents(fitted(manifest([("so", right), ("us", left)])))
    write("kaldi/wav.scp", "call call.wav\n")
    soundfile.write("kaldi/call.wav", np.stack([left, right], axis=1), RATE)
    write("kaldi/text", "a so\nb us\n")
    write("kaldi/segments", "a call 0 1 1\nb call 0 1 0\n")
    data = fitted(Path("kaldi"))
    assert contents(data) == expected and len(set(data.corpus_of("train").hashes)) == 2
    write("kaldi/segments", "a call 0 1 2\nb call 0 1 0\n")
    with pytest.raises(InputError, match=r"line 1: .* has no channel 2"):
        fitted(Path("kaldi"))


def test_every_character_of_training_is_learned_and_comes_back_as_written(manifest, fitted, monkeypatch):
    monkeypatch.setattr("trainkit.tasks.speech.transcripts.LEARN_FROM", 1)
    texts = ["so", "R&D <unk> .NET </s>", "नमस्ते दुनिया", "你好。", "a▁b"]
    data = fitted(manifest([(text, hiss(1)) for text in texts]))
    assert [data.pieces.decode(example.ids) for example in data.split("valid")] == texts


def test_kaldi_segments_are_clips(manifest, fitted):
    expected = contents(fitted(manifest([("so", hiss(2)[:4000]), ("us", hiss(2)[8000:])])))
    soundfile.write(write("kaldi/wav.scp", "talk talk.wav\n").with_name("talk.wav"), hiss(2), RATE)
    write("kaldi/segments", "a talk 0 0.5\nb talk 1.0 -1\n")
    write("kaldi/text", "a so\nb us\n")
    assert contents(fitted(Path("kaldi"))) == expected


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("wav.scp", "a clips0.wav\nb touch ran |\n", r"wav.scp, line 2: 'touch ran \|' is a command"),
        (
            "wav.scp",
            "a https://example.invalid/a.wav\n",
            "line 1: 'https://example.invalid/a.wav' is a command",
        ),
        ("wav.scp", "a clips0.wav\nb gone.wav\n", "wav.scp, line 2: No such audio file: .*gone.wav"),
        ("wav.scp", "a clips0.wav\nb -\n", "line 2: No such audio file"),
        ("wav.scp", "a clips0.wav\nb text\n", "wav.scp, line 2: .*text cannot be read as audio"),
        ("wav.scp", "a clips0.wav\na clips1.wav\n", "line 2: 'a' is listed twice"),
        ("wav.scp", "a clips0.wav\n", "text, line 2: 'b' has no audio"),
        ("text", "a so\n", "wav.scp, line 2: 'b' has no transcript"),
        ("text", "a\nb\n", "Every training transcript is empty"),
        ("segments", "a a 2 1\n", "segments, line 1: expected"),
    ],
)
def test_a_bad_kaldi_folder_is_refused_by_line(manifest, fitted, file, text, message):
    folder = manifest(["so", "us"]).parent
    write("set/wav.scp", "a clips0.wav\nb clips1.wav\n")
    write("set/text", "a so\nb us\n")
    write(folder / file, text)
    with pytest.raises(InputError, match=message):
        fitted(folder)
    assert not Path("ran").exists()


def test_a_folder_needs_audio_and_for_recognition_transcripts(manifest, fitted):
    with pytest.raises(InputError, match="has no transcripts"):
        fitted(manifest().parent)
    with pytest.raises(InputError, match="holds no audio"):
        fitted(write("notes/a.txt", "").parent, Audio)
    with pytest.raises(InputError, match="holds no audio"):
        fitted(write("films/a.mp4", "").parent, Audio)
    with pytest.raises(InputError, match=r"a\.m4a cannot be read"):
        fitted(write("phone/a.m4a", "unreadable").parent, Audio)


def test_features_are_computed_once_and_again_when_audio_changes(manifest, fitted, monkeypatch):
    path, read, reads = manifest(["so", "us"]), Filterbank.read, []
    monkeypatch.setattr(Filterbank, "read", lambda *arguments: reads.append(1) or read(*arguments))
    before = contents(fitted(path))
    assert contents(fitted(path)) == before and len(reads) == 2
    shutil.copy("set/clips0.wav", "set/clips1.wav")
    assert contents(fitted(path))[1] == ("us", before[0][1])


def test_unfit_clips_are_named_and_left_out_of_training_only(manifest, fitted, caplog):
    # Two of the same unit need three rows, which is nine frames.
    clips = [("so so", hiss(0.105)), ("so so", hiss(0.1)), ("so", hiss(3)), ("", hiss(1)), ("so", hiss(0.03))]
    data = fitted(manifest(clips), min_seconds=0.05, max_seconds=2)
    assert data.split("train").items.tolist() == [0] and len(data.split("valid")) == 5
    for why, number in [("transcripts", 1), ("max_seconds=2", 2), ("no transcript", 3), ("seconds=0.05", 4)]:
        assert f"{why}, and are left out: clips{number}.wav" in caplog.text
    clips = data.split("train")
    assert {len(clips[0].mels) for _ in range(200)} == {9, 10, 11}  # It is slowed, and never sped up.


def test_long_audio_is_cut_for_pre_training_and_nothing_is_lost(manifest, fitted):
    data = fitted(manifest([("", hiss(10.025)), ("", hiss(1.015))]), Audio, max_seconds=3)
    clips = data.split("train")
    whole = fitted(data.paths["train"], Audio).split("valid")
    assert np.array_equal(np.concatenate(data.split("valid")), np.concatenate(whole))
    assert clips.lengths.tolist() == [250, 250, 250, 251, 100]


def test_held_out_audio_is_not_trained_on_under_another_name(manifest, fitted):
    first, second = manifest(WORDS * 3), manifest(WORDS * 3, "set/copy.jsonl")
    data = fitted([first, second], valid=None)
    train, valid = (set(data.split(name).items % 24) for name in ("train", "valid"))
    assert valid and not train & valid and len(train | valid) == 24
    assert data.split("test") is None and data.report()["overlap"].startswith("0 of 4")


def test_batches_hold_at_most_their_seconds(manifest, fitted):
    data = fitted(manifest([" ".join(WORDS[:count]) for count in range(1, 9)] * 2), batch_seconds=5)
    clips = data.split("train")
    batches = BatchPlan.of(clips, data).in_order()
    assert max(len(batch) * clips.lengths[batch].max() for batch in batches) <= 500 and len(batches[0]) > 3


def test_units_are_words_only_if_words_recur(manifest, fitted):
    closed = fitted(manifest([("seven eleven", hiss(1)), ("eleven seven", hiss(1))]))
    assert [closed.pieces.spellings()[unit] for unit in closed.pieces.ids("seven eleven")] == [
        " seven",
        " eleven",
    ]
    opened = fitted(manifest([("seven eleven", hiss(1)), ("even vessel", hiss(1))]))
    assert len(opened.pieces.ids("seven eleven")) == 13

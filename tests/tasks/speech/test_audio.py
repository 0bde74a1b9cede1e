from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from trainkit.errors import InputError
from trainkit.tasks.speech.audio import Filterbank, Recording, cut_at_pauses
from trainkit.tasks.speech.features import Augmentation, normalise, warping

BANK = Filterbank(16_000, 40)


def noise(samples):
    return np.random.default_rng(0).normal(0.02, 0.1, samples).astype(np.float32)


def tone(hertz, rate=16_000):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate).astype(np.float32)


def mels_of(*waves, bank=BANK):
    return np.concatenate(list(bank.stream(waves)))


def normalised(mels):
    return normalise(torch.from_numpy(mels)[None], torch.ones(1, len(mels), dtype=torch.bool))[0]


def wave_of(name, rate=16_000, **times):
    return np.concatenate(list(Recording(Path(name), **times).waves(rate)))


@pytest.mark.parametrize(("rate", "bands", "size"), [(16_000, 40, 512), (16_000, 80, 512), (8000, 40, 256)])
def test_log_mels_are_those_of_transformers(rate, bands, size):
    wave = noise(rate) + tone(440, rate)
    filters = mel_filter_bank(size // 2 + 1, bands, 20, rate / 2, rate, mel_scale="htk")
    settings = {
        "power": 2,
        "center": False,
        "remove_dc_offset": True,
        "mel_filters": filters,
        "log_mel": "log",
    }
    expected = spectrogram(wave, window_function(rate // 40), rate // 40, rate // 100, size, **settings)
    np.testing.assert_allclose(mels_of(wave, bank=Filterbank(rate, bands)), expected.T, atol=0.005)


@given(st.integers(0, 3000), st.lists(st.integers(0, 3000), max_size=5))
def test_frames_do_not_depend_on_the_blocks(samples, cuts):
    whole = mels_of(noise(samples))
    assert len(whole) == max(1, (samples - 400) // 160 + 1)
    np.testing.assert_allclose(mels_of(*np.split(noise(samples), sorted(cuts))), whole, atol=0.01)


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100])
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg"])
def test_any_format_and_rate_is_downmixed_and_resampled(monkeypatch, rate, suffix):
    monkeypatch.setattr("trainkit.tasks.speech.formats.BLOCK", 3000)
    soundfile.write(f"a.{suffix}", np.stack([2 * tone(300, rate), 0 * tone(300, rate)], axis=1), rate)
    wave = wave_of(f"a.{suffix}")
    assert len(wave) == 16_000
    np.testing.assert_allclose(wave[1000:-1000], tone(300)[1000:-1000], atol=0.03)


def test_an_mp3_read_in_blocks_is_the_mp3_read_whole(monkeypatch):
    monkeypatch.setattr("trainkit.tasks.speech.formats.BLOCK", 3000)
    soundfile.write("a.mp3", noise(48_000), 16_000)
    np.testing.assert_allclose(wave_of("a.mp3"), soundfile.read("a.mp3")[0], atol=1e-5)


def test_a_segment_is_its_part_of_the_file():
    soundfile.write("a.wav", noise(16_000), 16_000, "FLOAT")
    np.testing.assert_array_equal(wave_of("a.wav", start=0.25, end=0.5), noise(16_000)[4000:8000])
    with pytest.raises(InputError, match="ends before 2 s"):
        wave_of("a.wav", start=2)


def write_m4a(name, wave, rate, codec):
    with av.open(name, "w", "mp4") as container:
        stream = container.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([wave, 0 * wave]), "fltp", "stereo")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))


@pytest.mark.parametrize(("codec", "tolerance"), [("aac", 0.03), ("alac", 1e-4)])
def test_a_phones_recording_is_what_was_recorded_whole_or_in_part(codec, tolerance):
    time = np.arange(3 * 44_100) / 44_100
    sweep = 0.3 * np.sin(2 * np.pi * (200 + 50 * time) * time).astype(np.float32)  # No part is like another.
    write_m4a("Memo.M4A", sweep, 44_100, codec)
    assert Recording(Path("Memo.M4A")).header() == (44_100, pytest.approx(3, abs=0.03))
    np.testing.assert_allclose(
        wave_of("Memo.M4A", 44_100)[2000:130_000], sweep[2000:130_000] / 2, atol=tolerance
    )
    part = wave_of("Memo.M4A", 44_100, start=1.5, end=2, channel=0)
    np.testing.assert_allclose(part, sweep[66_150:88_200], atol=tolerance)


def test_a_recording_that_was_cut_off_is_refused():
    write_m4a("a.m4a", noise(16_000), 16_000, "aac")
    Path("a.m4a").write_bytes(Path("a.m4a").read_bytes()[:2000])
    with pytest.raises(InputError, match="cannot be read as audio"):
        wave_of("a.m4a")


def test_samples_that_are_not_numbers_are_refused():
    soundfile.write("a.wav", np.array([0, np.nan]), 16_000, "FLOAT")
    with pytest.raises(InputError, match="not numbers"):
        wave_of("a.wav")


@given(st.lists(st.integers(0, 900), max_size=4))
def test_a_long_recording_is_cut_in_its_pauses_and_loses_nothing(cuts):
    pause = np.arange(900) % 70 >= 45
    mels = np.where(pause, -9, np.arange(900) / 900)[:, None].astype(np.float16)
    pieces = list(cut_at_pauses(np.split(mels, sorted(cuts)), 200))
    np.testing.assert_array_equal(np.concatenate(pieces), mels)
    assert max(map(len, pieces)) <= 200
    assert all(pause[end - 10 : end + 10].all() for end in np.cumsum(list(map(len, pieces[:-1]))))


def test_volume_and_digital_silence_do_not_change_normalised_speech():
    plain = normalised(mels_of(noise(16_000)))
    torch.testing.assert_close(normalised(mels_of(noise(16_000) / 30)), plain, atol=0.01, rtol=0)
    padded = normalised(mels_of(noise(16_000), np.zeros(32_000, np.float32)))
    torch.testing.assert_close(padded[: len(plain)], plain, atol=0.05, rtol=0)
    assert normalised(mels_of(np.zeros(999, np.float32))).abs().max() < 1e-5


@pytest.mark.parametrize("factor", [0.85, 1.15])
def test_warping_moves_a_tone_to_where_the_faster_or_slower_tone_lies(factor):
    plain, moved = (mels_of(tone(hertz)).astype(np.float32)[0] for hertz in (2000, 2000 * factor))
    assert (
        (plain @ warping(BANK, torch.tensor([factor]))[0].numpy()).argmax()
        == moved.argmax()
        != plain.argmax()
    )


def test_masks_hide_about_as_much_as_they_are_told_to():
    torch.manual_seed(0)
    x = Augmentation(BANK, 0.1, 0.1, 0.4, 0.1, 0.15)(torch.randn(300, 200, 40), torch.ones(300, 200).bool())
    assert [(x == 0).all(axis).float().mean() for axis in (2, 1)] == pytest.approx([0.1, 0.15], abs=0.02)


@pytest.mark.parametrize("key", ["warp", "equalise", "mix", "time_masks", "band_masks"])
def test_each_distortion_acts_alone_and_leaves_padding_empty(key):
    torch.manual_seed(0)
    real = torch.arange(200) < torch.tensor([[200], [90]])
    x, none = torch.randn(2, 200, 40) * real[..., None], Augmentation(BANK, 0, 0, 0, 0, 0)
    torch.testing.assert_close(none(x, real), x, atol=1e-3, rtol=0)
    distorted = replace(none, **{key: 0.2})(x, real)
    assert (distorted - x).abs().max() > 0.1 and not distorted[~real].any()

"""CTC training with SpeechBrain's loop, loader, features, augmentation and Transformer, timed."""

import argparse
import json
import time
from pathlib import Path

import speechbrain as sb
import torch
import yaml
from sentencepiece import SentencePieceProcessor
from speechbrain.augment.freq_domain import SpectrogramDrop
from speechbrain.augment.time_domain import SpeedPerturb
from speechbrain.dataio.sampler import DynamicBatchSampler
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.convolution import ConvolutionFrontEnd
from speechbrain.lobes.models.transformer.TransformerASR import TransformerASR
from speechbrain.nnet.CNN import Conv1d
from speechbrain.processing.features import InputNormalization

RATE = 16_000
WARMUP, STEPS = 5, 40


class Recogniser(sb.Brain):
    def compute_forward(self, batch, stage):
        waves, lengths = batch.wave
        x = self.modules.normalise(self.hparams.features(self.hparams.speed(waves)), lengths)
        x = self.modules.encoder.encode(self.modules.front(self.hparams.masks(x)), lengths)
        return self.modules.output(x).log_softmax(-1)

    def compute_objectives(self, predictions, batch, stage):
        ids, id_lengths = batch.ids
        return sb.nnet.losses.ctc_loss(predictions, ids, batch.wave.lengths, id_lengths, blank_index=1)

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.hparams.marks.append((time.perf_counter(), float(sum(batch.duration))))


def front_end(kind, bands, width):
    """Two convolutions of stride 2, and the width of what they give."""
    if kind == "1d":
        first, second = (Conv1d(width, 3, in_channels=size, stride=2) for size in (bands, width))
        return torch.nn.Sequential(first, torch.nn.ReLU(), second), width
    settings = {
        "out_channels": (64, 32),
        "kernel_sizes": (3, 3),
        "strides": (2, 2),
        "residuals": (False,) * 2,
    }
    return ConvolutionFrontEnd((8, 10, bands), 2, 1, **settings), 32 * bands // 4


def data_set(manifest, pieces):
    rows = {}
    for number, row in enumerate(map(json.loads, manifest.read_text().splitlines())):
        path = str(manifest.parent / row["source"])
        seconds = sb.dataio.dataio.read_audio_info(path).num_frames / RATE
        rows[str(number)] = {"path": path, "text": row["target"], "duration": seconds}
    clips = sb.dataio.dataset.DynamicItemDataset(rows, output_keys=[])
    clips.add_dynamic_item(sb.dataio.dataio.read_audio, takes="path", provides="wave")
    clips.add_dynamic_item(lambda text: torch.tensor(pieces.encode(text)), takes="text", provides="ids")
    clips.set_output_keys(["wave", "ids", "duration"])
    return clips


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("like", type=Path, help="a trainkit run, whose data, vocabulary and size are taken")
    parser.add_argument("--front", choices=["1d", "2d"], default="2d")
    options = parser.parse_args()
    config = yaml.safe_load((options.like / "config.yaml").read_text())
    model, data = config["model"], config["data"]
    pieces = SentencePieceProcessor(str(options.like / "model" / "assets" / "target.model"))
    clips = data_set(Path(data["train"]), pieces)

    width = model["width"]
    front, size = front_end(options.front, data["bands"], width)
    encoder = TransformerASR(
        *(len(pieces), size, width, model["heads"], model["layers"], 0),
        d_ffn=model["feedforward"] + width // 2,  # for the weights of trainkit's convolutions
        dropout=model["dropout"],
        normalize_before=True,
        causal=False,
    )
    modules = {"front": front, "encoder": encoder, "output": torch.nn.Linear(width, len(pieces))}
    marks = []
    brain = Recogniser(
        {"normalise": InputNormalization(norm_type="sentence"), **modules},
        lambda parameters: torch.optim.AdamW(parameters, 1e-3, fused=True),
        {
            "features": Fbank(sample_rate=RATE, n_mels=data["bands"]),
            "speed": SpeedPerturb(RATE),
            "masks": torch.nn.Sequential(SpectrogramDrop(5, 10), SpectrogramDrop(2, 6, dim=2)),
            "marks": marks,
        },
        {"device": "cpu", "noprogressbar": True},
    )
    sampler = DynamicBatchSampler(clips, data["batch_seconds"], num_buckets=60)
    brain.fit(range(1), clips, train_loader_kwargs={"batch_sampler": list(sampler)[: WARMUP + STEPS]})
    timed = marks[WARMUP - 1 :]
    rate = sum(seconds for _, seconds in timed[1:]) / (timed[-1][0] - timed[0][0])
    parameters = sum(p.numel() for p in brain.modules.parameters())
    print(json.dumps({"audio_per_second": rate, "parameters": parameters, "steps": len(marks)}))


if __name__ == "__main__":
    main()

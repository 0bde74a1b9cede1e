"""Speech with transformers alone, as its guides set it up. Prints its results as JSON."""

import argparse
import json
import tempfile
from pathlib import Path

import jiwer
import soundfile
import torch
import transformers

RATE = 16_000


def read(manifest):
    rows = map(json.loads, manifest.read_text().splitlines())
    return [
        (soundfile.read(manifest.parent / row["source"], dtype="float32")[0], row["target"]) for row in rows
    ]


def arguments(kind, options, **settings):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "remove_unused_columns": False}
    return kind(options.scratch, use_cpu=True, bf16=options.bf16, seed=options.seed, **quiet, **settings)


def whisper(options):
    """Two epochs with the settings of "Fine-Tune Whisper For Multilingual ASR", and then the dev WER."""
    processor = transformers.WhisperProcessor.from_pretrained(options.model, language="en", task="transcribe")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)
    model.generation_config.update(language="en", task="transcribe", forced_decoder_ids=None)

    def prepared(manifest):
        return [
            {
                "features": processor.feature_extractor(wave, sampling_rate=RATE).input_features[0],
                "labels": processor.tokenizer(text).input_ids[1:],  # The model adds the start token.
            }
            for wave, text in read(manifest)
        ]

    def collate(examples):
        labels = [torch.tensor(example["labels"]) for example in examples]
        return {
            "input_features": torch.stack([torch.as_tensor(example["features"]) for example in examples]),
            "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100),
        }

    settings = arguments(
        transformers.Seq2SeqTrainingArguments,
        options,
        per_device_train_batch_size=16,
        learning_rate=1e-5,
        warmup_steps=options.warmup,
        num_train_epochs=2,
        gradient_checkpointing=True,
        predict_with_generate=True,
        generation_max_length=225,
    )
    trainer = transformers.Seq2SeqTrainer(model, settings, collate, prepared(options.data / "train.jsonl"))
    trainer.train()
    ids = trainer.predict(prepared(options.data / "dev.jsonl")).predictions
    ids[ids < 0] = processor.tokenizer.pad_token_id
    outputs = processor.tokenizer.batch_decode(ids, skip_special_tokens=True)
    return {"wer": jiwer.wer([text for _, text in read(options.data / "dev.jsonl")], outputs)}


def wav2vec2(options):
    """One epoch in batches grouped by length, with the first convolutions frozen."""
    processor = transformers.Wav2Vec2Processor.from_pretrained(options.model)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(options.model, ctc_loss_reduction="mean")
    model.freeze_feature_encoder()
    torch.nn.init.uniform_(model.wav2vec2.masked_spec_embed)  # The published files lack it.
    clips = read(options.data / "train.jsonl")
    examples = [
        {
            "input_values": processor.feature_extractor(wave, sampling_rate=RATE).input_values[0],
            "labels": torch.tensor(processor.tokenizer(text).input_ids),
        }
        for wave, text in clips
    ]

    def collate(examples):
        waves = [{"input_values": example["input_values"]} for example in examples]
        labels = [example["labels"] for example in examples]
        padded = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
        return {**processor.feature_extractor.pad(waves, return_tensors="pt"), "labels": padded}

    settings = arguments(
        transformers.TrainingArguments,
        options,
        per_device_train_batch_size=10,  # about the 30 s of trainkit's batches
        learning_rate=1e-4,
        warmup_steps=0.1,
        num_train_epochs=1,
        train_sampling_strategy="group_by_length",
    )
    extractor = processor.feature_extractor  # It tells the sampler which input has the length.
    trainer = transformers.Trainer(model, settings, collate, examples, processing_class=extractor)
    seconds = trainer.train().metrics["train_runtime"]
    return {"audio_per_second": sum(len(wave) for wave, _ in clips) / RATE / seconds}


def pipeline(options):
    """A long recording in overlapping chunks, a batch of them at a time."""
    dtype = torch.bfloat16 if options.bf16 else torch.float32
    transcribe = transformers.pipeline(
        "automatic-speech-recognition", options.model, dtype=dtype, device="cpu"
    )
    wave = soundfile.read(options.data, dtype="float32")[0]
    return {"text": transcribe(wave, chunk_length_s=options.chunk, batch_size=8, ignore_warning=True)["text"]}


def main():
    parts = {part.__name__: part for part in (whisper, wav2vec2, pipeline)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder with manifests, or for the pipeline a recording")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--warmup", type=int, default=500)
    parser.add_argument("--chunk", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    transformers.set_seed(options.seed)
    with tempfile.TemporaryDirectory() as options.scratch:
        print(json.dumps(parts[options.part](options)))


if __name__ == "__main__":
    main()

"""wav2vec2 (Baevski et al., 2020) and the other CTC models, run so that no clip sees its batch's padding."""

from pathlib import Path
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from trainkit.pretrained.weights import read_weights
from trainkit.task import Loss
from trainkit.tasks.speech.finetune.alphabet import Batch, CtcCodec, Sounds
from trainkit.tasks.speech.finetune.family import Listener
from trainkit.tasks.speech.finetune.waves import Piece
from trainkit.tasks.speech.segments import PathReader, Segment

MASKABLE = {"wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat"}
"""Beyond their first convolutions, a mask hides all padding from these. The others take a clip at a time."""

# transformers draws these on the host, and fails on a clip that is shorter than a mask.
SWITCHED_OFF = "layerdrop", "mask_time_prob", "mask_feature_prob"


def logits_of(network: Any, sounds: Sounds) -> tuple[Tensor, tuple[int, ...]]:
    """(batch, rows, units), and the rows of each clip."""
    config, body = network.config, network.base_model
    has_leaks = getattr(config, "add_adapter", False) or getattr(config, "conv_pos_batch_norm", False)
    if config.model_type not in MASKABLE or has_leaks:
        clips = [network(**inputs).logits[0] for inputs in sounds.inputs]
        return pad_sequence(clips, batch_first=True), tuple(map(len, clips))
    # Group norm would take padding into its statistics.
    clips = [body.feature_extractor(inputs["input_values"])[0].T for inputs in sounds.inputs]
    x = body.feature_projection(pad_sequence(clips, batch_first=True))
    x = body.encoder(x[0] if isinstance(x, tuple) else x, attention_mask=sounds.real).last_hidden_state
    return network.lm_head(network.dropout(x)), tuple(map(len, clips))


class CtcListener(Listener):
    head = "trained"

    def __init__(self, codec: CtcCodec) -> None:
        self.codec, self.blank = codec, codec.base.tokenizer.pad_token_id
        self.reader = PathReader(self.blank, codec.spellings, codec.decode)

    @override
    def configuration(self) -> dict[str, Any]:
        off = {key: 0.0 for key in SWITCHED_OFF if hasattr(self.codec.base.config, key)}
        return off | {"vocab_size": self.codec.size, "pad_token_id": self.blank}

    @override
    def prepare(self, network: Any) -> None:
        if hasattr(network, "freeze_feature_encoder"):
            network.freeze_feature_encoder()

    @override
    @torch.no_grad()
    def initialise(self, network: Any, files: list[Path]) -> None:
        """A longer output layer starts with what the published one knew."""
        sources = self.codec.learned.get("sources", [])
        known = {unit: source for unit, source in enumerate(sources) if source is not None}
        if len(sources) <= self.codec.base.config.vocab_size:
            return
        published = read_weights(files)
        for name, parameter in network.lm_head.named_parameters(prefix="lm_head"):
            if name in published:
                parameter[list(known)] = published[name][list(known.values())].to(parameter)

    @override
    def loss(self, network: Any, batch: Batch) -> Loss:
        logits, rows = logits_of(network, batch.sounds)
        grid = logits.log_softmax(2, dtype=torch.float32).transpose(0, 1)
        lengths: tuple[Any, Any] = rows, batch.target_lengths  # Tuples stay on the host.
        total = F.ctc_loss(grid, batch.targets, *lengths, self.blank, "sum", zero_infinity=True)
        return Loss(total, len(batch.targets))

    @override
    def hear(self, network: Any, pieces: list[Piece]) -> list[tuple[str, list[Segment]]]:
        sounds, device = self.codec.sounds([piece.wave for piece in pieces]), network.device
        inputs = [{name: tensor.to(device) for name, tensor in each.items()} for each in sounds.inputs]
        logits, rows = logits_of(network, Sounds(inputs, sounds.real.to(device)))
        return [
            self.reader.read(path[:length], piece.start, len(piece.wave) / self.codec.rate)
            for piece, path, length in zip(pieces, logits.argmax(2).tolist(), rows, strict=True)
        ]

    @override
    def cost(self, piece: Piece) -> float:
        return len(piece.wave) / self.codec.rate

"""Whisper (Radford et al., 2022). Its layers are called one by one, as its `forward` takes no masks."""

import copy
import math
from pathlib import Path
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig

from trainkit.nn.search import beam_search
from trainkit.pretrained.kernels import cross_entropy
from trainkit.task import Loss
from trainkit.tasks.speech.audio import FRAME_RATE
from trainkit.tasks.speech.finetune.family import Listener
from trainkit.tasks.speech.finetune.waves import Piece, audible_span
from trainkit.tasks.speech.finetune.windows import Batch, WhisperCodec, Windows
from trainkit.tasks.speech.segments import REACH, Segment, segment

LIGHTER = 12  # how much less memory a second of audio takes without a backward pass


def encode(network: Any, windows: Windows) -> Tensor:
    """(batch, rows, width)."""
    encoder = network.model.encoder
    x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(windows.features)))).mT
    x = x.take_along_dim(windows.sources[..., None], 1) + encoder.embed_positions(windows.positions)
    x = F.dropout(x, encoder.dropout, encoder.training)
    for layer in encoder.layers:
        x = layer(x, windows.bias)
    return encoder.layer_norm(x)


def decode(network: Any, tokens: Tensor, encoded: Tensor, bias: Tensor | None, cache: Any = None) -> Tensor:
    """(batch, tokens, width). Padding comes last, where causal attention already hides it."""
    decoder = network.model.decoder
    past = 0 if cache is None else cache.get_seq_length()
    x = decoder.embed_tokens(tokens) + decoder.embed_positions(tokens, past)
    x = F.dropout(x, decoder.dropout, decoder.training)
    for layer in decoder.layers:
        x = layer(x, None, encoded, encoder_attention_mask=bias, cache=cache)
    return decoder.layer_norm(x)


class Decoding:
    """A `Decoder` whose first step takes the whole prefix."""

    def __init__(self, network: Any, codec: WhisperCodec, windows: Windows) -> None:
        self.network, self.codec = network, codec
        self.encoded, self.bias = encode(network, windows), windows.bias
        self.cache: Any = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self.rows = len(self.encoded)

    def step(self, tokens: Tensor) -> Tensor:
        tokens, banned = tokens[:, None], self.codec.learned["suppress_tokens"]
        if not self.cache.get_seq_length():
            tokens = tokens.new_tensor(self.codec.prefix).expand(len(tokens), -1)
            banned = banned + self.codec.learned["begin_suppress_tokens"]
        states = decode(self.network, tokens, self.encoded, self.bias, self.cache)[:, -1]
        options: Tensor = self.network.proj_out(states).log_softmax(1, dtype=torch.float32)
        options[:, [token for token in banned if token < options.shape[1]]] = -math.inf
        return options

    def select(self, rows: Tensor, examples: Tensor | None) -> None:
        self.cache.self_attention_cache.reorder_cache(rows)
        if examples is not None or len(rows) != self.rows:  # Otherwise beams have only traded places.
            self.cache.cross_attention_cache.reorder_cache(rows)
            self.bias, self.rows = None if self.bias is None else self.bias[rows], len(rows)


class WhisperListener(Listener):
    head = "published"

    def __init__(self, codec: WhisperCodec, beam: int) -> None:
        self.codec, self.beam = codec, beam

    @override
    def prepare(self, network: Any) -> None:
        network.model.encoder.embed_positions.requires_grad_(False)  # They are sinusoids.

    @override
    def loss(self, network: Any, batch: Batch) -> Loss:
        states = decode(network, batch.previous, encode(network, batch.windows), batch.windows.bias)
        logits = network.proj_out(states.flatten(0, 1).index_select(0, batch.places))
        return cross_entropy(logits, batch.targets, 0)

    @override
    def hear(self, network: Any, pieces: list[Piece]) -> list[tuple[str, list[Segment]]]:
        """A whole recording gets its whole window, as it does in any other program."""
        codec, device = self.codec, network.device
        windows = codec.windows([piece.wave for piece in pieces], is_exact=pieces[0].is_whole)
        moved: list[Any] = [part if part is None else part.to(device) for part in vars(windows).values()]
        windows = Windows(*moved)
        start = torch.full([len(pieces)], codec.prefix[-1], device=device)
        found = beam_search(Decoding(network, codec, windows), start, codec.end, codec.limit, self.beam)
        heard = []
        for piece, (best, *_) in zip(pieces, found, strict=True):
            text, (first, last) = codec.decode(best.tokens), audible_span(piece.wave, codec.rate)
            first, last = max(0, first - REACH), min(len(piece.wave) / codec.rate, last + REACH)
            heard.append((text, [segment(piece.start + first, piece.start + last, text)]))
        return heard

    @override
    def cost(self, piece: Piece) -> float:
        seconds = self.codec.window / FRAME_RATE if piece.is_whole else len(piece.wave) / self.codec.rate + 1
        return seconds * self.beam / LIGHTER

    @override
    def export(self, folder: Path) -> None:
        codec, language = self.codec, self.codec.learned["language"]
        settings = codec.generation.to_diff_dict() if codec.generation else {}
        for key in ("forced_decoder_ids", "_from_model_config", "max_length", "language", "task"):
            settings.pop(key, None)
        settings |= {key: codec.learned[key] for key in ("suppress_tokens", "begin_suppress_tokens")}
        settings |= {"decoder_start_token_id": codec.prefix[0], "no_timestamps_token_id": codec.prefix[-1]}
        settings |= {"eos_token_id": codec.end, "pad_token_id": codec.end, "return_timestamps": False}
        settings |= {"num_beams": self.beam, "max_new_tokens": codec.limit, "is_multilingual": bool(language)}
        if language:
            settings |= {"language": f"<|{language}|>", "task": "transcribe"}
            settings["lang_to_id"] = {f"<|{code}|>": token for code, token in codec.languages.items()}
            settings.setdefault("task_to_id", {"transcribe": codec.vocabulary["<|transcribe|>"]})
        GenerationConfig(**settings).save_pretrained(folder)

        tokenizer = copy.deepcopy(codec.base.tokenizer)
        tokenizer.clean_up_tokenization_spaces = False  # It would take the space from before a French "?".
        tokenizer.save_pretrained(folder)

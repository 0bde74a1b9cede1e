"""A pretrained encoder-decoder as a task."""

import copy
import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, override

from pydantic import PositiveFloat, PositiveInt
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationConfig

from trainkit.errors import InputError
from trainkit.files import digest, write_json
from trainkit.nn.generation import TextToText
from trainkit.nn.loss import IGNORE
from trainkit.nn.scores import TextMetric
from trainkit.nn.search import Decoder
from trainkit.pretrained import loading, lora
from trainkit.pretrained.attention import use_own_attention
from trainkit.pretrained.kernels import FastKernels, cross_entropy
from trainkit.settings import Probability
from trainkit.task import Loss
from trainkit.tasks.huggingface.data import NETWORKS, Batch, PretrainedPairs
from trainkit.tasks.huggingface.decoding import Decoding

NOTES = "network.json"
BASE = "base.safetensors"  # With LoRA, the frozen weights: stored once, so that checkpoints need not.


class Pretrained(TextToText):
    fixed = ("name", "lora_rank", "lora_alpha", "lora_targets")

    def __init__(
        self,
        data: PretrainedPairs,
        assets: Path | None,
        name: str = "google-t5/t5-small",
        dropout: Probability | None = None,
        label_smoothing: Probability = 0.0,
        gradient_checkpointing: bool = False,
        lora_rank: PositiveInt | None = None,
        lora_alpha: PositiveFloat | None = None,
        lora_targets: list[str] | None = None,
        metrics: Sequence[TextMetric] = ("exact_match", "bleu", "chrf", "rouge"),
        **decoding: Any,
    ) -> None:
        super().__init__(metrics=metrics, **decoding)
        if data.name != name:
            raise InputError("data.model must be model.name. Set only model.name, and the other follows.")
        if not lora_rank and (lora_alpha or lora_targets):
            raise InputError("model.lora_alpha and model.lora_targets need model.lora_rank.")
        data.check_length("model.max_output_length", self.max_output_length or 0, "decoder")
        self.data, self.label_smoothing, self.adapted = data, label_smoothing, bool(lora_rank)
        self.config = copy.deepcopy(data.config)
        if dropout is not None:
            _set_dropout(self.config, dropout)
        settings = dict(zip(self.fixed, (name, lora_rank, lora_alpha, lora_targets), strict=True))
        stored = assets or data.inherited
        self.network = self._reopen(stored, settings) if stored else self._download(settings)
        self.notes["inherited"] |= data.inherited is not None
        self.awaits_weights = bool(stored) and not self.adapted and not self.notes["inherited"]

        if len(data.tokenizer) > self.network.get_input_embeddings().num_embeddings:
            raise InputError(f"The tokenizer of {name} has more pieces than the model has embeddings.")
        use_own_attention(self.network)
        # Others may draw on the host, as layer dropout does, which a recording would repeat for ever.
        self.capturable = self.config.model_type in ("t5", "mt5") and not gradient_checkpointing
        if lora_rank:
            lora.add_adapters(self.network, lora_rank, lora_alpha or 2 * lora_rank, lora_targets)
        if gradient_checkpointing:
            if not self.network.supports_gradient_checkpointing:
                raise InputError(f"{name} does not support model.gradient_checkpointing.")
            self.network.activation_checkpointing_enable({"use_reentrant": False, "context_fn": _both_passes})

    def _download(self, settings: dict[str, Any]) -> Any:
        files = loading.weight_files(self.data.learned["origin"])
        network = loading.pretrained(NETWORKS, self.config, files)
        self.notes: dict[str, Any] = {
            "settings": settings,
            "checksums": [digest(path) for path in files],
            "inherited": False,
            "trainable": {key: value.requires_grad for key, value in network.named_parameters()},
        }
        return network

    def _reopen(self, assets: Path, settings: dict[str, Any]) -> Any:
        self.notes = json.loads((assets / NOTES).read_bytes())
        if other := {key: old for key, old in self.notes["settings"].items() if settings[key] != old}:
            needed = " ".join(f"model.{key}={_as_override(old)}" for key, old in other.items())
            raise InputError(
                f"init_from was trained with other settings. Add {needed}, "
                "or else export that run and give the export as model.name."
            )
        if self.adapted:
            return loading.pretrained(NETWORKS, self.config, [assets / BASE])
        return loading.blank(NETWORKS, self.config, self.notes["trainable"])

    @override
    def initialise(self) -> None:
        if self.awaits_weights:
            files = loading.weight_files(origin := self.data.learned["origin"])
            if [digest(path) for path in files] != self.notes["checksums"]:
                raise InputError(f"The weights of {origin} have changed since this run began.")
            self.network.load_state_dict(loading.pretrained(NETWORKS, self.config, files).state_dict())

    @override
    def state_dict(self, **options: Any) -> Any:
        """What trains, under transformers' own names, so that it can read a file of these too."""
        tensors = self.network.state_dict(**options)
        return {key: t for key, t in tensors.items() if lora.is_adapter(key) or not self.adapted}

    @override
    def forward(self, batch: Batch) -> Loss:
        assert batch.target is not None
        frame, real = self.data.frame, batch.target != IGNORE
        previous = F.pad(batch.target.where(real, frame.pad)[:, :-1], (1, 0), value=frame.start)

        # A CPU saves the work on padding. A GPU would lose more by stopping to count it.
        on_cpu = real.is_cpu
        kept = real.flatten() if on_cpu else slice(None)

        def flatten(head: nn.Module, states: tuple[Tensor]) -> Tensor:
            # Each position goes on as a sequence of one, through whatever the model does to logits.
            return states[0].movedim(-2, 1).flatten(0, 1)[kept].unsqueeze(-2)

        hook = self.network.get_output_embeddings().register_forward_pre_hook(flatten)
        with hook, FastKernels() if on_cpu else nullcontext():
            logits = self.network(
                input_ids=batch.source,
                attention_mask=batch.mask.long(),
                decoder_input_ids=previous,
                use_cache=False,
            ).logits
        return cross_entropy(logits.squeeze(1), batch.target.flatten()[kept], self.label_smoothing)

    @override
    def begin(self, batch: Batch) -> tuple[Decoder, Tensor, int, int]:
        frame = self.data.frame
        start = batch.source.new_full((len(batch.texts),), frame.start)
        return Decoding(self.network, batch, frame.lead), start, frame.end, self.data.limits[1]

    @override
    def detokenize(self, tokens: list[int]) -> str:
        return self.data.detokenize(tokens)

    @override
    def save(self, assets: Path) -> None:
        write_json(assets / NOTES, self.notes)
        if self.adapted:
            self._write_plain(assets / BASE)

    def _write_plain(self, path: Path) -> None:
        tensors = lora.without_adapters(self.network.state_dict(keep_vars=True))
        first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}  # of tied ones
        save_file({name: tensors[name].contiguous() for name in first_names.values()}, path, {"format": "pt"})

    @override
    def export(self, folder: Path) -> None:
        for path in self.data.folder.iterdir():
            path.copy_into(folder)
        self.network.config.architectures = [type(self.network).__name__]
        self.network.config.save_pretrained(folder)
        self._generation_config().save_pretrained(folder)
        if self.adapted:
            (folder / "model.safetensors").rename(folder / "trainkit.safetensors")
            lora.merge(self.network)
            self._write_plain(folder / "model.safetensors")

    def _generation_config(self) -> GenerationConfig:
        """The settings under which `generate` searches as `predict` does."""
        frame = self.data.frame
        return GenerationConfig(
            decoder_start_token_id=frame.start,
            forced_bos_token_id=frame.lead[0] if frame.lead else None,
            eos_token_id=frame.end,
            pad_token_id=frame.pad,
            max_new_tokens=self.max_output_length or self.data.limits[1],
            num_beams=self.beam,
            length_penalty=self.length_penalty if self.beam > 1 else None,
            no_repeat_ngram_size=self.no_repeat_ngram,
        )


def _both_passes() -> tuple[nullcontext[None], FastKernels]:
    """A layer that is computed again must draw the same dropout, so it needs the same kernels."""
    return nullcontext(), FastKernels()


def _set_dropout(config: Any, rate: float) -> None:
    for key, value in vars(config).items():
        if key in config.sub_configs and value is not None:
            _set_dropout(value, rate)
        elif ("dropout" in key or key.endswith("pdrop")) and type(value) in (int, float):
            setattr(config, key, rate)


def _as_override(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")

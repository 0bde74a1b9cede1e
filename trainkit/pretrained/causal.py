"""The parent of every task that trains a causal language model of transformers.

An architecture that is known to fit runs on a tree of prefixes. Any other gets padded rows, as transformers
would give it, since a recurrent layer or a window would carry one row's state into the next.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from trainkit.errors import InputError
from trainkit.nn.loss import linear_cross_entropy
from trainkit.nn.prefixes import Ids, Targets
from trainkit.nn.sampling import Sampling, continue_texts
from trainkit.pretrained.base import Base, Kind
from trainkit.pretrained.continuing import PaddedContinuation, TreeContinuation, tree_states
from trainkit.pretrained.kernels import FastKernels, cross_entropy
from trainkit.pretrained.layers import product_dtype, use_own_layers
from trainkit.pretrained.loading import read_generation
from trainkit.pretrained.tuning import FineTuning
from trainkit.task import Loss

FITTING = frozenset(
    {
        "gemma",
        "gemma3_text",
        "gpt2",
        "gpt_neox",
        "llama",
        "mistral",
        "olmo2",
        "phi3",
        "qwen2",
        "qwen3",
        "smollm3",
    }
)
"""Their tokens meet only in plain attention, and their logits are a plain product. Each is tested."""

PROMPT_TOKENS = 32_768  # that are continued together, unless one prompt is longer


def _is_causal(whole: Any) -> bool:
    """transformers will also put a causal head on BERT, or on half of BART."""
    config = whole.get_text_config()
    is_masked = type(config) in transformers.AutoModelForMaskedLM._model_mapping
    return not (
        whole.is_encoder_decoder
        or (is_masked and not getattr(config, "is_decoder", False))
        or getattr(config, "use_bidirectional_attention", None) in (True, "all")
        or not getattr(config, "is_causal", True)
    )


KIND = Kind("a causal language model such as Llama or GPT-2", ("AutoModelForCausalLM",), accepts=_is_causal)


def positions_of(base: Base) -> int | None:
    """The longest text that a model can take."""
    return getattr(base.config.get_text_config(), "max_position_embeddings", None)


def published_stops(base: Base) -> list[int]:
    """The tokens at which the model's authors end its output."""
    stops = getattr(read_generation(base.folder) or base.config.get_text_config(), "eos_token_id", None)
    listed = [stops] if isinstance(stops, int) else stops or []
    return [id for id in listed if id in base.tokenizer.added_tokens_decoder]  # A default may mean nothing.


class Causal(FineTuning):
    """A subclass calls `open_causal` in its constructor."""

    def open_causal(self, base: Base, assets: Path | None, name: str, tokens: Iterable[int] = ()) -> None:
        self.open(base, assets, name, tokens=tokens)
        use_own_layers(self.network)
        if not assets and base.config.model_type not in FITTING and self._looks_ahead():
            raise InputError(f"{name} lets a token see those after it, so it is not {KIND.description}.")

    @torch.no_grad()
    def _looks_ahead(self) -> bool:
        ids = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]])
        first, second = self.network.eval()(input_ids=ids, use_cache=False).logits[:, :2]
        return bool((first - second).norm() > 1e-3 * first.norm())

    def fits_tree(self, length: int) -> bool:
        """Whether texts up to this length take the fast path."""
        config = self.network.config
        capped = any(getattr(config, f"{part}_softcapping", None) for part in ("attn_logit", "final_logit"))
        window = getattr(config, "sliding_window", None) or length
        # Such a rotation changes for all tokens at once, when the longest text passes a length.
        rope = str(getattr(config, "rope_parameters", ""))
        is_steady = "longrope" not in rope and "dynamic" not in rope
        return config.model_type in FITTING and not capped and length <= window and is_steady

    def next_token_loss(self, targets: Targets) -> Loss:
        tree = targets.tree
        with FastKernels():
            if not self.fits_tree(tree.longest):
                return cross_entropy(self._padded_logits(targets), targets.ids, 0.0)
            states = tree_states(self.network, tree.ids, tree.positions, tree)
            states = states.index_select(0, tree.grid.flatten()[targets.cells])
        weight = self.network.get_output_embeddings().weight
        if not weight.requires_grad:  # It may be held in 16 bits.
            weight = weight.to(product_dtype(states))
        return linear_cross_entropy(states, weight, targets.ids)

    def _padded_logits(self, targets: Targets) -> Tensor:
        """Padding comes after each text, where a causal model cannot see it, and so needs no mask."""

        def pick(head: nn.Module, states: tuple[Tensor]) -> Tensor:
            return states[0].flatten(0, 1).index_select(0, targets.cells)[None]

        ids, head = targets.tree.ids[targets.tree.grid], self.network.get_output_embeddings()
        with head.register_forward_pre_hook(pick):
            logits = self.network(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        if logits.shape[:2] == (1, len(targets.cells)):
            return logits[0]
        return logits.flatten(0, 1).index_select(0, targets.cells)  # It never called its output layer.

    def generate(
        self,
        prompts: Sequence[Ids],
        limits: Sequence[int],
        stops: Collection[int],
        sampling: Sampling,
        seeds: Sequence[int],
    ) -> list[list[int]]:
        """The new tokens of each prompt, with the stop token if it wrote one within its limit."""
        keys = [
            (p.tobytes(), seed if sampling.temperature else 0) for p, seed in zip(prompts, seeds, strict=True)
        ]
        # Equal prompts are continued once, as far as any of them asks.
        chosen = {keys[number]: number for number in sorted(range(len(keys)), key=limits.__getitem__)}
        written: dict[Any, list[int]] = {key: [] for key in chosen}
        for group in self._groups(prompts, chosen.values()):
            texts, most = [prompts[number] for number in group], [limits[number] for number in group]
            for step in self.stream(texts, most, stops, sampling, [seeds[number] for number in group]):
                for place, token in step.items():
                    written[keys[group[place]]].append(token)
        return [written[key][:limit] for key, limit in zip(keys, limits, strict=True)]

    def stream(
        self,
        prompts: Sequence[Ids],
        limits: Sequence[int],
        stops: Collection[int],
        sampling: Sampling,
        seeds: Sequence[int],
    ) -> Iterator[dict[int, int]]:
        """`continue_texts` for one prompt, or for a group. Each needs a position left for a new token."""
        if most := positions_of(self.base):
            limits = [min(limit, most - len(prompt)) for prompt, limit in zip(prompts, limits, strict=True)]
        fits = self.fits_tree(max(map(len, prompts)) + max(limits))
        model = TreeContinuation(self.network, prompts) if fits else PaddedContinuation(self.network, prompts)
        return continue_texts(model, limits, stops, sampling, seeds)

    def _groups(self, prompts: Sequence[Ids], numbers: Iterable[int]) -> list[list[int]]:
        """The prompts that can be continued together."""
        config = self.network.config.get_text_config()
        layers = getattr(config, "layer_types", None) or ["unknown"]
        # Padding before a prompt would enter a recurrent state, or shift positions that cannot be given.
        may_pad = config.model_type in FITTING or set(layers) <= {"full_attention", "sliding_attention"}
        groups: list[list[int]] = []
        for number in sorted(numbers, key=lambda number: len(prompts[number])):
            length = len(prompts[number])
            has_room = groups and (len(groups[-1]) + 1) * length <= PROMPT_TOKENS
            if has_room and (may_pad or length == len(prompts[groups[-1][0]])):
                groups[-1].append(number)
            else:
                groups.append([number])
        return groups

    def generation_config(
        self, stops: list[int], sampling: Sampling, limit: int
    ) -> transformers.GenerationConfig:
        """The settings under which `generate` of transformers writes as this does."""
        tokenizer, drawing = self.base.tokenizer, {}
        if sampling.temperature:
            drawing = {
                "temperature": sampling.temperature,
                "top_k": sampling.top_k or 0,
                "top_p": sampling.top_p,
            }
        return transformers.GenerationConfig(
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=stops,
            pad_token_id=stops[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
            max_new_tokens=limit,
            do_sample=bool(drawing),
            **drawing,
        )

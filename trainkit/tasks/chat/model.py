"""A pretrained causal model that learns to answer."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, override

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt

from trainkit.data.corpus import text_hash
from trainkit.errors import plural
from trainkit.nn.sampling import Sampling
from trainkit.nn.scores import BleuTokenizer, TextMetric
from trainkit.nn.sums import summed
from trainkit.pretrained.causal import Causal
from trainkit.task import Loss, Record
from trainkit.tasks.chat import scoring, templates
from trainkit.tasks.chat.conversations import Message
from trainkit.tasks.chat.corpus import Example, Turn
from trainkit.tasks.chat.data import Batch, ChatData, TooLong
from trainkit.tasks.chat.tokens import unused_tokens
from trainkit.tasks.chat.turns import split_reasoning

log = logging.getLogger(__name__)


class Chat(Causal):
    bf16_on_cpu = "always"
    validation_cost = 1.5

    def __init__(
        self,
        data: ChatData,
        assets: Path | None,
        name: str,
        max_output_length: PositiveInt = 512,
        temperature: NonNegativeFloat = 0.0,
        top_k: PositiveInt | None = None,
        top_p: Annotated[float, Field(gt=0, le=1)] = 1.0,
        metrics: Sequence[TextMetric] = ("exact_match", "bleu", "chrf", "rouge"),
        bleu_tokenizer: BleuTokenizer = "auto",
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.data, self.metrics, self.bleu_tokenizer = data, metrics, bleu_tokenizer
        self.max_output_length, self.sampling = max_output_length, Sampling(temperature, top_k, top_p)
        self.seed = torch.initial_seed()
        self.stops: list[int] = data.learned["stops"]
        self.open_causal(data.base, assets, name, data.learned["new_tokens"])

    @override
    def unlearned_tokens(self) -> list[int]:
        if tokens := unused_tokens(self.data.format, self.data.training_tokens(), self.network):
            log.info("The model does not write its chat tokens yet, so their embeddings train too.")
        return tokens

    @override
    def forward(self, batch: Batch) -> Loss:
        return summed([self.next_token_loss(part) for part in batch.parts])

    @override
    def predict(self, batch: Batch) -> list[Record]:
        asked = [(example, turn) for example in batch.examples for turn in self._turns(example)]
        written = self.generate(
            [turn.ids[: turn.start] for _, turn in asked],
            [self._limit(turn) for _, turn in asked],
            self.stops,
            self.sampling,
            [self._seed(example, turn) for example, turn in asked],
        )
        records: dict[int, Record] = {}
        for (example, turn), ids in zip(asked, written, strict=True):
            # The record shows an example's last answer, and carries all of them for `score`.
            earlier = records.get(id(example), {}).get("_answers", [])
            record = records[id(example)] = self._record(example, turn, ids)
            record["_answers"] = earlier + record.get("_answers", [])
        if not batch.parts and (cut := sum("cut" in record for record in records.values())):
            log.warning(f"{plural(cut, 'answer')} did not end. model.max_output_length raises the limit.")
        return [records[id(example)] for example in batch.examples]

    def _turns(self, example: Example) -> list[Turn]:
        """While training, one answer of each conversation is written, and always the same."""
        if self.clock.training:
            return [example.turns[text_hash(str(example.number)) % len(example.turns)]]
        return example.turns

    def _limit(self, turn: Turn) -> int:
        """While training, a model that does not stop yet is not waited for."""
        length = len(turn.ids) - turn.start
        return min(self.max_output_length, 2 * length + 16) if self.clock.training else self.max_output_length

    def _seed(self, example: Example, turn: Turn) -> int:
        return text_hash(f"{self.seed} {example.number} {turn.ids[: turn.start].tolist()}")

    def _text(self, ids: list[int]) -> str:
        return self.data.decode(ids[:-1] if ids and ids[-1] in self.stops else ids)

    def _record(self, example: Example, turn: Turn, ids: list[int]) -> Record:
        messages, output = example.conversation["messages"], self._text(ids).rstrip()
        record: Record = {"input": messages[turn.message - 1]["content"], "output": output}
        said = split_reasoning(output)[1].strip()
        if calls := scoring.calls_in(said):
            record["tool_calls"] = calls
        if ids[-1] not in self.stops:
            record["cut"] = True
        if example.sequences:
            record["target"] = self._text(turn.ids[turn.start :].tolist())
            record["_answers"] = [
                _compared(said, record["target"], messages[turn.message], turn, "cut" in record)
            ]
        return record

    @override
    def score(self, records: list[Record]) -> dict[str, float]:
        answers = [answer for record in records for answer in record["_answers"]]
        return scoring.scores(answers, self.metrics, self.bleu_tokenizer, announce=not self.clock.training)

    @override
    def converse(self, turns: Iterator[str]) -> Iterator[Iterator[str]]:
        history: list[Message] = []
        for number, line in enumerate(turns):
            history.append({"role": "user", "content": line})
            yield self._reply(history, number)

    def _reply(self, history: list[Message], number: int) -> Iterator[str]:
        example = self._latest(history, number)
        turn, answer, ids = example.turns[0], {"role": "assistant", "content": ""}, []
        history.append(answer)
        seeds = [self._seed(example, turn)]
        for step in self.stream([turn.ids], [self.max_output_length], self.stops, self.sampling, seeds):
            ids.append(step[0])
            text = self._text(ids).rstrip("\ufffd")  # A character may take several tokens.
            piece, answer["content"] = text[len(answer["content"]) :], text
            yield piece

    def _latest(self, history: list[Message], number: int) -> Example:
        """The earliest turns are forgotten once the model has no positions left for them."""
        while len(history) > 1:
            try:
                return self.data.question(history, number, room=self.max_output_length)
            except TooLong:
                del history[:2]
        return self.data.question(history, number)

    @override
    def export(self, folder: Path) -> None:
        config = self.network.config.get_text_config()
        if config.eos_token_id != self.stops[0] or len(self.stops) > 1:  # Some servers look only here.
            config.eos_token_id = self.stops
        super().export(folder)
        if self.data.system:
            template = templates.with_system(self.data.base.tokenizer.chat_template, self.data.system)
            (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        self.generation_config(self.stops, self.sampling, self.max_output_length).save_pretrained(folder)


def _compared(said: str, target: str, message: Message, turn: Turn, is_cut: bool) -> scoring.Answer:
    prompt = text_hash(str(turn.ids[: turn.start].tolist()))
    content = split_reasoning(message["content"])[1].strip()
    if "tool_calls" not in message:
        return scoring.Answer(prompt, said, content, is_cut)
    wanted, target = [call["function"] for call in message["tool_calls"]], split_reasoning(target)[1].strip()
    matched = scoring.matching_calls(said, wanted, target.removeprefix(content))
    return scoring.Answer(prompt, said, target, is_cut, len(wanted), matched)

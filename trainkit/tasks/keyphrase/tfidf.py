"""The extraction baseline, which has nothing to train."""

from collections import Counter
from pathlib import Path
from typing import override

import numpy as np
from pydantic import PositiveInt

from trainkit.task import Loss, Record
from trainkit.tasks.keyphrase.batches import Batch
from trainkit.tasks.keyphrase.data import Documents
from trainkit.tasks.keyphrase.documents import Document
from trainkit.tasks.keyphrase.scoring import Keyphrases
from trainkit.tasks.keyphrase.terms import terms, word_keys
from trainkit.tasks.keyphrase.words import Words


class TfIdf(Keyphrases):
    """Ranks a document's words and pairs of words by their count times their inverse document frequency."""

    def __init__(self, data: Documents, top_k: PositiveInt = 5) -> None:
        super().__init__()
        self.data, self.statistics, self.top_k = data, data.maker.statistics, top_k

    @override
    def redact(self, assets: Path) -> None:
        self.data.redact(assets)

    @override
    def forward(self, batch: Batch) -> Loss:
        return Loss(batch.sources.features.new_zeros(()), len(batch.documents))

    @override
    def predict(self, batch: Batch) -> list[Record]:
        return [self.record(document, dict(self.ranked(document))) for document in batch.documents]

    def ranked(self, document: Document) -> list[tuple[Words, float]]:
        source = document.source()
        every = terms(word_keys(source)).flatten()
        keys, firsts, counts = np.unique(every, return_index=True, return_counts=True)
        weights = counts * self.statistics.idf(self.statistics.in_texts[self.statistics.columns(keys)])
        scores: Counter[Words] = Counter()
        for term in np.argsort(firsts):  # Of equal scores, the earlier wins.
            if keys[term]:
                start, is_pair = divmod(firsts[term], 2)
                scores[source[start : start + 1 + is_pair]] = weights[term].item()
        return list(scores.most_common(self.top_k))

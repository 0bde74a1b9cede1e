# A causal Transformer over item ids.
_target_: trainkit.tasks.recommend.sasrec.SASRec
layers: 2
width: 64
heads: 2
feedforward: 256
members: auto  # networks whose scores are averaged; auto is 2, or 1 beyond 50,000 items
dropout: 0.2
item_dropout: 0.5  # on the input vectors, where a sparse log overfits first
lookahead: 0.25  # the weight of the item after the next as a target, halved for each of two more
negatives: auto  # all, or how many to sample; auto samples 2,048 beyond 50,000 items
transitions: 1.5  # the weight, in ranking, of how often an item followed the latest ones in training
ks: [10]  # the K of recall@K, ndcg@K and mrr@K
top_k: 10  # items that predict returns

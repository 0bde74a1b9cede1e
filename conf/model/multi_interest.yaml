# A recommender that knows items by their text, so that it can move between catalogues.
_target_: trainkit.tasks.recommend.interests.MultiInterest
layers: 2
width: 64
heads: 2
feedforward: 256
experts: 8
interests: 32
rounds: 3  # of routing
dropout: 0.2
temperature: 0.07
negatives: all  # or batch: the batch's other targets
balance: 0.0  # weights of the loss terms beside next_item
separation: 0.0
consistency: 0.0
masked_share: 0.2  # of a history's items, in the copy that consistency compares it with
transductive: false  # true adds an id embedding to the text
freeze_encoder: false  # the Transformer and positions, when they come from init_from
ks: [10]  # the K of recall@K, ndcg@K and mrr@K
top_k: 10  # items that predict returns

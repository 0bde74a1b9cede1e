# The baseline for recommendation: the items with the most training events, for everyone.
_target_: trainkit.tasks.recommend.ranking.Popularity
ks: [10]  # the K of recall@K, ndcg@K and mrr@K
top_k: 10  # items that predict returns

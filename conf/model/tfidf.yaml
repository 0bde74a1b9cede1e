# The baseline for keyphrases: a document's own words and pairs of words, ranked by TF-IDF.
_target_: trainkit.tasks.keyphrase.tfidf.TfIdf
top_k: 5

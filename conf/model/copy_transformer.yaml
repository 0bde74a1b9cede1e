# Keyphrases from a small Transformer encoder and a GRU that copies, sized to train on a laptop.
_target_: trainkit.tasks.keyphrase.model.Generator
copy: true
graph: true
layers: 2
width: 128
dropout: 0.1
present_threshold: 0.04  # the probability that a phrase needs; lower gives longer lists
absent_threshold: 0.01

# Keyphrases with the published architecture of Ye et al. (2021). Goes with data=gater.
_target_: trainkit.tasks.keyphrase.model.Generator
copy: true
graph: true
features: false
hints: false
encoder: gru
layers: 1
reference_layers: 2
embedding: 100
width: 300
heads: 5
tied: false
dropout: 0.1
graph_dropout: 0.3
word_dropout: 0.0

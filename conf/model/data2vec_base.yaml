# The base size of data2vec (Baevski et al., 2022), for GPUs.
_target_: trainkit.tasks.speech.data2vec.Data2Vec
layers: 12
width: 768
feedforward: 3072
heads: 12
kernel: 15
dropout: 0.1
top_layers: 8
mask_share: 0.65
mask_span: 10
decay: null  # which is [0.999, 0.9999] in a run of 400,000 steps

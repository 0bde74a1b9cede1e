# The base size of Vaswani et al. (2017), for millions of pairs and a GPU.
_target_: trainkit.tasks.seq2seq.model.Transformer
encoder_layers: 6
decoder_layers: 6
width: 512
feedforward: 2048
heads: 8
dropout: 0.1
label_smoothing: 0.1
beam: 4

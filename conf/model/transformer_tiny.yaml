# Transformer-Tiny, the published size for Multi30k.
_target_: trainkit.tasks.seq2seq.model.Transformer
encoder_layers: 4
decoder_layers: 4
width: 128
feedforward: 256
heads: 4
dropout: 0.3
label_smoothing: 0.1
beam: 5

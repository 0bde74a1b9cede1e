# An encoder-decoder that learns a small task in minutes on a laptop.
_target_: trainkit.tasks.seq2seq.model.Transformer
encoder_layers: 3
decoder_layers: 2
width: 128
feedforward: 256
heads: 4
dropout: null  # 0.15, or 0 from 100,000 pairs on; set it if you train much longer than the default
label_smoothing: 0.1
beam: 4  # for the test and for predict; validation uses valid_beam, which is 1

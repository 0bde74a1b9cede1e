# A recogniser that learns from an hour of speech in minutes on a laptop. Its encoder is that of data2vec.
_target_: trainkit.tasks.speech.ctc.Recogniser
layers: 4
width: 128
feedforward: 256
heads: 4
kernel: 9  # rows of 40 ms that each convolution spans
dropout: 0.1
freeze_steps: 0  # steps, or a share of the run, in which only the output layer learns

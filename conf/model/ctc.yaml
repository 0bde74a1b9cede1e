# A recogniser that learns from an hour of speech in minutes on a laptop. Its encoder is that of data2vec.
_target_: trainkit.tasks.speech.ctc.Recogniser
layers: 4
width: 128
feedforward: 256
heads: 4
kernel: 9  # rows of 40 ms that each convolution spans
dropout: 0.1
freeze_steps: 0  # steps, or a share of the run, in which only the output layer learns

# Distortions in training. With hundreds of hours of speech, set equalise and mix to 0.
warp: 0.1  # the most that frequencies are scaled by
equalise: 0.1  # the strength of a random equaliser
mix: 0.4  # the most of another clip that is blended in
time_masks: 0.15  # SpecAugment: about this share of the frames is hidden,
band_masks: 0.15  # and this share of the bands

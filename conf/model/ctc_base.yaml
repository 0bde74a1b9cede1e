# A recogniser with the encoder of data2vec_base.
_target_: trainkit.tasks.speech.ctc.Recogniser
layers: 12
width: 768
feedforward: 3072
heads: 12
kernel: 15
dropout: 0.1
freeze_steps: 0
warp: 0.1
time_masks: 0.1
band_masks: 0.15

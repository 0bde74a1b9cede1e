# A speech encoder small enough to pre-train in minutes on a laptop.
_target_: trainkit.tasks.speech.data2vec.Data2Vec
layers: 4
width: 128
feedforward: 256
heads: 4
kernel: 9  # rows of 40 ms that each convolution spans
dropout: 0.1
top_layers: null  # the teacher's layers that make the target; null is two thirds of them
mask_share: 0.65  # spans overlap, so about half of the rows are masked
mask_span: 5  # 200 ms
decay: null  # the teacher's first and last; null suits them to the run's length
warp: 0.1  # the most that frequencies are scaled by in training

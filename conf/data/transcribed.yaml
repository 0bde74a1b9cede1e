# Audio with transcripts.
_target_: trainkit.tasks.speech.transcripts.Transcribed
train: null  # manifests or Kaldi folders; without one, a synthetic sample is used
valid: null  # without one, it is held out from train
test: null
source: source  # the column of paths, which are relative to their table
target: target
rate: null  # that of the training audio, up to 16,000 Hz
bands: 40
tokenizer: subword  # or chars, words
vocab_size: null  # null suits it to the data
max_seconds: 30  # a longer clip is left out of training, and still scored
batch_seconds: 50  # clips times the longest clip
tempo: 0.15  # the most that a training clip's pace changes

# Audio without transcripts.
_target_: trainkit.tasks.speech.data.Audio
train: null  # manifests, Kaldi folders or folders of audio; without one, a synthetic sample is used
valid: null  # without one, it is held out from train
test: null
source: source  # the column of paths, which are relative to their table
rate: null  # that of the training audio, up to 16,000 Hz
bands: 40
max_seconds: 15  # a longer recording is cut into clips
batch_seconds: 50  # clips times the longest clip
tempo: 0.15  # the most that a training clip's pace changes

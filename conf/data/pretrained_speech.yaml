# Audio with transcripts, under the features and the tokenizer of model.name.
_target_: trainkit.tasks.speech.finetune.data.PretrainedSpeech
model: ${model.name}
train: null  # manifests, Kaldi folders or folders of audio; without one, a synthetic sample is used
valid: null  # without one, it is held out from train
test: null
source: source  # the column of paths, which are relative to their table, or of sounds
target: target
language: null  # for Whisper, such as de or german; null tells it from a few clips
max_seconds: 30  # a longer clip is left out of training, and still scored
batch_seconds: 30  # clips times the longest clip
tempo: 0.1  # the most that a training clip's speed changes
time_masks: 0.0  # about this share of a training clip is silenced

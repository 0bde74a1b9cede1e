# Events, with a catalogue (`items`) whose text stands for the items. See events.yaml for the other keys.
defaults:
  - events
  - _self_

_target_: trainkit.tasks.recommend.text_data.TextEvents
encoder: null  # a Hugging Face name or folder, or `hashed`; by default that of init_from, or else MiniLM
new_items: null  # for predict and evaluate: a catalogue of items to add
max_length: 20
batch_size: 256
batch_tokens: null

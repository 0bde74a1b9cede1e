# Several logs for pre-training: `train` and `items` are lists that go together, one entry a domain.
# A key that names a column takes one value for all, or a list with one for each.
defaults:
  - text_events
  - _self_

_target_: trainkit.tasks.recommend.text_data.Domains
candidates: 100

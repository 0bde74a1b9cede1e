# A log of which user had which item when. With no `train`, a small generated sample.
_target_: trainkit.tasks.recommend.data.Events
train: null
valid: null  # more logs, in which each user's last event is the target; by default held out of `train`
test: null
user: user_id
item: item_id
time: timestamp  # numbers or dates
time_format: null  # strptime codes, for dates that are unusual or ambiguous
items: null  # a catalogue, for titles
items_key: null  # its id column, if that is not named as in the log
text: null  # its columns to use, title first; by default all but row numbers and links
core: 1  # keep only the users and items that have this many events
valid_from: null  # cut at a time (2024-01-31, a number, or 80%) instead of leaving each user's last out
test_from: null
mask_seen: auto  # true never recommends an item that the user has had; auto does so unless repeats are common
candidates: null  # rank a target among this many sampled items instead of all
max_length: 50  # the latest events that the model reads
by_user: false  # for predict: each line is a known user, not a history
batch_tokens: 2048

# Documents with their keyphrases, and an index of the training split to retrieve references from.
_target_: trainkit.tasks.keyphrase.data.Documents
train: null  # a file, a list or a glob; without one, a made-up sample is used
valid: null  # without one, it is held out from train
test: null
title: title  # null if there are no titles
abstract: abstract
keywords: keywords  # a list, or one text with separators
tokenizer: unicode  # any script, with symbols; kp20k keeps only letters, digits and a few marks
targets: one2one  # a sequence for each phrase; one2seq makes one for the whole list
references: 3  # similar training documents to read beside each; 0 for none
reference_abstracts: false  # true reads and stores whole references, at several times the cost
vocab_size: 8000  # copying covers the other words
batch_tokens: 6144  # documents times the longest source
batch_size: 48  # documents at most

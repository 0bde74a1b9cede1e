# Documents as the GATER paper prepares them. Goes with model=gater.
defaults:
  - documents
  - _self_

targets: one2seq
reference_abstracts: true
vocab_size: 50000

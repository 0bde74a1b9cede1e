# Write a document's keyphrases, helped by similar documents.
defaults:
  - override /model: copy_transformer
  - override /data: documents
  - override /optimizer: muon
  - override /scheduler: linear

optimizer:
  lr: 5.0e-3

# With neither max_steps nor max_epochs, the length suits the data: 3 epochs of 36,000 documents.
trainer:
  patience: 4
  validate_examples: 500

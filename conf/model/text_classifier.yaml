# Any text encoder of Hugging Face's transformers, as a classifier.
_target_: trainkit.tasks.classify.text_model.TextClassifier
name: sentence-transformers/all-MiniLM-L6-v2  # a hub id, id@revision, or a folder; this one knows English
frozen: 0.0  # the embeddings, and this share of the layers; null trains all
dropout: 0.0  # null keeps the model's own, which is slower on a CPU
head_examples: 10000  # on whose frozen features the head is fitted first
lora_rank: null  # such as 16: train small adapters, and leave the model's weights frozen

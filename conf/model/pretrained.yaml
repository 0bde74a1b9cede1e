# Any encoder-decoder of Hugging Face's transformers, such as T5, Flan-T5 or BART.
_target_: trainkit.tasks.huggingface.model.Pretrained
name: google-t5/t5-small  # a hub id, id@revision, or a folder
dropout: null  # null keeps the model's own
label_smoothing: 0.0
gradient_checkpointing: false  # less memory for long inputs, at the cost of a second forward pass
lora_rank: null  # such as 16: train small adapters, and leave the model's weights frozen
beam: 4  # for the test and for predict; validation uses valid_beam, which is 1
max_output_length: null  # null is data.max_target_length

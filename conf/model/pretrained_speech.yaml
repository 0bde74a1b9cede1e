# Whisper, or a CTC model of Hugging Face's transformers such as wav2vec2, HuBERT or WavLM.
_target_: trainkit.tasks.speech.finetune.task.PretrainedRecogniser
name: openai/whisper-tiny  # a hub id, id@revision, or a folder
dropout: null  # null keeps the model's own
gradient_checkpointing: false  # less memory, at the cost of a second forward pass
lora_rank: null  # such as 16: train small adapters, and leave the model's weights frozen
beam: 1  # for Whisper

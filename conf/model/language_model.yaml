# A small GPT from scratch or, with `name`, any causal model of Hugging Face's transformers.
_target_: trainkit.tasks.language_model.model.LanguageModel
name: null  # a hub id, id@revision, or a folder
lora_rank: null  # with a name, such as 16: train small adapters, and leave the model's weights frozen
layers: null  # from scratch, 2, which suits minutes on a processor
width: null  # from scratch, 96
dropout: null  # null suits it to the number of passes over the text, or keeps a pretrained model's own
max_output_length: 200  # in tokens
temperature: 0.0  # 0 takes the likeliest token; above it, text is drawn from `seed`

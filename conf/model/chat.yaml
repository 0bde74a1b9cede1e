# Any causal model of Hugging Face's transformers, such as Llama, Qwen, Gemma or GPT-2.
_target_: trainkit.tasks.chat.model.Chat
name: HuggingFaceTB/SmolLM2-360M-Instruct  # a hub id, id@revision, or a folder
lora_rank: 16  # null trains every weight
dropout: null  # null keeps the model's own
gradient_checkpointing: false  # less memory, at the cost of a second forward pass
max_output_length: 512  # in tokens
temperature: 0.0  # 0 takes the likeliest token; above it, answers are drawn from `seed`

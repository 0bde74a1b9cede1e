# Any causal model of Hugging Face's transformers, such as Llama, Qwen, Gemma or GPT-2.
_target_: trainkit.tasks.chat.model.Chat
# A hub id, id@revision, or a folder. The sample takes the smaller model, to end in about a minute.
name: HuggingFaceTB/SmolLM2-${if:${data.train},360M,135M}-Instruct
lora_rank: 16  # null trains every weight
dropout: null  # null keeps the model's own
gradient_checkpointing: false  # less memory, at the cost of a second forward pass
max_output_length: 512  # in tokens
temperature: 0.0  # 0 takes the likeliest token; above it, answers are drawn from `seed`

"""Fine-tuning any causal model of Hugging Face's transformers on conversations."""

import trainkit.pretrained  # noqa: F401 (it names the extra to install, and must precede transformers)

"""Fine-tuning any encoder-decoder of Hugging Face's transformers."""

import trainkit.pretrained  # noqa: F401 (it names the extra to install, and must precede transformers)

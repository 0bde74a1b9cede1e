"""Fine-tuning Whisper and the CTC models of transformers."""

import trainkit.pretrained  # noqa: F401 (it names the extra to install, and must precede transformers)

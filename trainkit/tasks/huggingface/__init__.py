"""Fine-tuning any encoder-decoder of Hugging Face's transformers."""

import os

from trainkit.errors import require

os.environ["USE_HUB_KERNELS"] = "0"  # Otherwise some layers download compiled code, and run it.
require("transformers", "hf")

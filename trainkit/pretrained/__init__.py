"""Other people's networks, for any task: finding, safely opening, adapting, speeding up and exporting."""

import os

from trainkit.errors import require

os.environ["USE_HUB_KERNELS"] = "0"  # Otherwise some layers download compiled code, and run it.
require("transformers", "hf")

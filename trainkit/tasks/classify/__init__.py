"""Classifying texts and images with a pretrained network: one label, several, or a number."""

import trainkit.pretrained  # noqa: F401 (It must come before transformers.)

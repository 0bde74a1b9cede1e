"""An encoder-decoder Transformer, trained from scratch on paired text."""

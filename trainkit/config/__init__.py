"""Composing, checking and building from configuration: the only code that knows Hydra."""

"""Layers, losses and decoding that several tasks share."""

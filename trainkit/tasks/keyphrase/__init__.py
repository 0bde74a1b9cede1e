"""Keyphrase generation with copying, retrieved references and a graph (Ye, Cai, Gui and Zhang, 2021)."""

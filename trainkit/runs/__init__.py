"""Runs, sweeps and exports on disk, as typed values. Nothing here needs torch, or trusts what it reads."""

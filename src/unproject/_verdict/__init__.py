"""Polishes candidates and judges them. Nothing else may say "solved"."""

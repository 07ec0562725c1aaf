"""Turns an engine's evidence into probabilities, a status and a diagnosis. Nothing else may say "solved"."""

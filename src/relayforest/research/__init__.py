"""Studying the method: comparisons, the theory's experiments and the demo."""

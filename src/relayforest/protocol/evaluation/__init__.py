"""Scoring a model at the sites: test rows, validation and out-of-bag votes."""

"""Whole files, read into the rows that train or test a model."""

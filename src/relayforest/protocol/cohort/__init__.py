"""Describing the cohort: its `requests`, what it takes of the `budget`, and its `steps`."""

"""Masks, noise and its accounting. docs/privacy.md says what each protects."""

"""Carries a job's messages as sealed files in a folder: a share, a synced folder or a stick."""

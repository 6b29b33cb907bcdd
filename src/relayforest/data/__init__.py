"""Columns in memory, the schema that the sites agree on, and the bins of that schema."""

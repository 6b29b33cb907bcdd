"""A study: what the sites agree on before anyone opens data, its file, and its rules for their tables."""

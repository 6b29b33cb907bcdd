"""Masked sums: the keys, the request that carries a sum under masks, and the federation that adds the replies."""

"""The regression with which a fit begins."""

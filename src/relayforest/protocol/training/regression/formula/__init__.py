"""The regression of a formula: on the values and not their bins, with no penalty, and with standard errors."""

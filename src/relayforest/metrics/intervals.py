"""95% intervals, from a value and its standard error or from a count."""

Z_95 = 1.959963984540054  # standard errors to either end

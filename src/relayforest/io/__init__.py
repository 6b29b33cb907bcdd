"""Files to columns. The only package that knows a file format or a spelling."""

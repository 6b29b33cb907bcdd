"""One module a command. Each has a function `command`."""

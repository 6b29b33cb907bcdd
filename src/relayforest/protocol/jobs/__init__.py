"""A whole job: what it announces, how its steps are put together, and what it can ask of a site."""

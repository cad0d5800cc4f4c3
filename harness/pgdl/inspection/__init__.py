"""Looking into users' own code: which it is, and whether it has changed."""

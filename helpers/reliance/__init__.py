"""What a model relies on, and how to take it out: `audit`, `discover`, `erase` and `check_erasure`."""

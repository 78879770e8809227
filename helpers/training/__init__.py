"""The training loop, and concepts tracked through any training."""

"""Images with class labels and annotated concepts."""

"""The manual as a site that works offline. The pages stay plain Markdown, and are adapted for Sphinx in a copy."""

"""What maintainers run: the manual's site, and the pictures that open the lessons."""

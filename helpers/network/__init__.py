"""Access to a network: loading it, naming its layers and classes, and running images through it."""

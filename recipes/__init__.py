"""Training recipes that reproduce the bundled models and the reported research results."""

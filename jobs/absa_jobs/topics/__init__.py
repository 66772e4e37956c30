"""The taxonomy, which assigns a category to each aspect."""

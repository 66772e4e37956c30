"""The status of a warehouse and of its runs."""

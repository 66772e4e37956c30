"""Metrics, and the evaluation of a stored model on a label file."""

"""Runtimes that execute a network on one batch, and device selection."""

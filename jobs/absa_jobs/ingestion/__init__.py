"""Conversion of dump files into validated review rows."""

"""The commit log, table publishing, maintenance and the model registry."""

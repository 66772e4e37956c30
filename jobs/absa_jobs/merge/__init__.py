"""Classification of incoming reviews as new, edited or unchanged, and the resulting table rows."""

"""Export of reviews for labelling, and import and storage of their labels."""

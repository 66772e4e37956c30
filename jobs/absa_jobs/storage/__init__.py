"""Files on a local disk or S3, and the hashes that identify content."""

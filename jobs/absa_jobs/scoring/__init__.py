"""The pandas UDF, and the distribution of a model to the executors."""

"""The Spark session, its settings and its JVM."""

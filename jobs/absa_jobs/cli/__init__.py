"""The `absa` command. Each subcommand imports its dependencies lazily, so that `absa predict` starts quickly."""

"""The `tensorloupe` command: a module for each subcommand, imported only when it runs."""

"""The `sievewalk` command. Nothing heavy is imported before the arguments are parsed."""

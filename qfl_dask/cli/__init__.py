"""The `qfl` command: arguments in, messages out. Heavy modules are imported when needed."""

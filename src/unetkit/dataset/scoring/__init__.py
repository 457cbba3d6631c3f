"""Reading the masks and tables that `evaluate` and `measure` work on."""

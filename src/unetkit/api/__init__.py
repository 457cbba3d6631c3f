"""What users call, one module a command."""

"""From data, budget and machine to a plan in which each value has its reason."""

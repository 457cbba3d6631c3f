"""Deciding which cases are learned from and which are scored, so that no patient is in both."""

"""The settings that plans and model files store, and their migrations."""

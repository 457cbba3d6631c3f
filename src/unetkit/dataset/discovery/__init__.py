"""Finding the cases in a folder or a manifest. Every command reads data through this one discovery."""

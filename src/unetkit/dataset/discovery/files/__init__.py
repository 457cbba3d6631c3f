"""What lies in a folder: its files, their copies, the parts that they are in, and their content."""

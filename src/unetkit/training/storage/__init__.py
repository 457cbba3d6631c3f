"""What a run keeps on disk: its folder, checkpoint and logs, and the checks before it resumes."""

"""What a run keeps of its paths."""

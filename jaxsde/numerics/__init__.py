"""Building blocks on plain arrays. They know nothing of SDEs."""

"""The SDE, and a catalog of well-known ones."""

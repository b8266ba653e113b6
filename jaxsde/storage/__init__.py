"""Files with a version, written whole or not at all."""

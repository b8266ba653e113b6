"""The `jaxsde` command."""

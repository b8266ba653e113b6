"""`python -m jaxsde`."""

from jaxsde.cli.main import main

main()

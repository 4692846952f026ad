"""`python -m volterrakit` is the command line."""

from volterrakit.cli import main

main()

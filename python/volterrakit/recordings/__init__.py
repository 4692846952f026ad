"""From files to named channels."""

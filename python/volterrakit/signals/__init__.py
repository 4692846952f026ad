"""The one place where users' signals are checked, split into records and read in blocks."""

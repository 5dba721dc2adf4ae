"""Plumbing that the commands share: flags, the console, files, output folders and threads."""

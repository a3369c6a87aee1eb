"""Local and remote files, and compression."""

"""What is computed from the content of records."""

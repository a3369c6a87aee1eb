"""What works in this process, with no pipeline."""

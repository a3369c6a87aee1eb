"""What compiled code stands on: compiling, buffers and machine operations."""

"""Examples to Arrow and back, and their canonical form."""

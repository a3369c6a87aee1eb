"""JSON Lines, as flat rows or in protobuf's form."""

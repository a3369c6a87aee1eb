"""TFRecord frames: reading them from a file, or from a range of one, as verified blocks."""

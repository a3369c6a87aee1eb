"""The file formats that are written, a module or a folder for each."""

"""Arrays and frames in files. Every worker must see a file under the same path."""

"""Small programs on supersteps. Each file also runs as a script."""

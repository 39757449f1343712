"""The distributed frame. Its shards are Arrow tables, in host memory or still in their files."""

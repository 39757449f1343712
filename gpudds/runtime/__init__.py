"""Workers, their devices and the shards that they hold."""

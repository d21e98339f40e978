"""What runs beside the batches: definitions, watermarks, expiry, compaction and migration."""

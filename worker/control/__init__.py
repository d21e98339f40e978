"""What runs beside the batches: definitions, watermarks, expiry and compaction."""

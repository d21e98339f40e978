"""The one reader of CSV, JSON lines and Parquet. What a column means is for its callers to say."""

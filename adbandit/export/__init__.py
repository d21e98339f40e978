"""`adbandit export`: a row for each ad shown, in a CSV or Parquet file."""

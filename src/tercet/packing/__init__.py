"""From a folder, a table or Parquet files to a pack."""

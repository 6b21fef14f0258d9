"""Reading folders and zips of CSV, Parquet and Athena files as CDM tables."""

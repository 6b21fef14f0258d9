"""The OMOP tables and the SQL constructs that differ by engine. No connections."""

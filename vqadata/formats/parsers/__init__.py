"""Parsers of container formats (CSV, xlsx, JSON, Parquet, Arrow), shared by all readers."""

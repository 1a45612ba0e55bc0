"""YAML recipes: parsing, validation, execution and verification."""

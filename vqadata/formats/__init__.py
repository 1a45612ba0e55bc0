"""Loading: file parsers, the generic table, readers of published formats, and dataset assembly."""

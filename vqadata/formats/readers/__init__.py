"""One module per published format. Each lists its `Reader` objects in `READERS`."""

"""Writing datasets in the formats of other tools. `registry` defines the formats, and `export` runs one."""

"""File I/O: atomic writes, S3 transfers, checksums and cache directories."""

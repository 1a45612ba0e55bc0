"""Resolves paths, archives and URLs to readable local files."""

"""A client for OpenAI-compatible chat endpoints: concurrent, cached and retried."""

"""A subset on which models score as they do on the whole benchmark."""

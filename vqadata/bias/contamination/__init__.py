"""The images and questions that a dataset shares with another, for the audit and `clean contamination`."""

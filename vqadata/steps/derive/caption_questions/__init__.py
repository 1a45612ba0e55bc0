"""`derive caption-questions`: questions from captions."""

"""`derive scene-questions`: template questions about scene graphs."""

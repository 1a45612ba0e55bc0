"""Add columns that describe images or answers."""

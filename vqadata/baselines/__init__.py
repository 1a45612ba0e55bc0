"""Baselines that answer without the image, and the upper bounds reported beside them."""

"""The models behind the fitted baselines, and their features and targets."""

"""`balance blind`: filtering against the blind baselines, or against models that ran without the images."""

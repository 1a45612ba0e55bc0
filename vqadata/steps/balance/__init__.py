"""Remove or reweight rows to weaken a bias."""

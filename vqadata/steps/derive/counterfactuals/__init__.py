"""`derive counterfactuals`: samples with a masked word or object."""

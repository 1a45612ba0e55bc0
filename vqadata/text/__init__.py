"""Answer normalisation, tokenisation, question types and text tables."""

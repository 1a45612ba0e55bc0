"""Shortcut mining: association rules from question words and objects to answers."""

"""Conversation records, as LLaVA and chat `messages` files store them: one question row per user turn."""

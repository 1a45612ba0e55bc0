"""`leaderboard`: several models ranked on one dataset."""

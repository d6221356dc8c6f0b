"""Scores, statistics and gates, and the reports that show them."""

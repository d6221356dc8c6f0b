"""Runs episodes and grades them, without pytest."""

"""Isolation: one worker that runs inside, and the backends that launch it."""

"""The records, protocols and settings that every other part shares."""

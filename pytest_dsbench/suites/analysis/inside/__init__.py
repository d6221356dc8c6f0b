"""What an agent's sandbox gets beside the data. Nothing here imports the rest of this package."""

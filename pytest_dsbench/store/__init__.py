"""What is kept on disk: run folders, data folders and the cache."""

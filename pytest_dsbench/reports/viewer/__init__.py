"""``dsbench view``: every run under a folder, as documents that are served live or written as a site."""

"""Model APIs: one request, what may go wrong with it, and what it costs."""

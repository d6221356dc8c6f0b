"""The ``ray`` backend: one actor on each node wraps that node's own backend, and Ray places each sandbox."""

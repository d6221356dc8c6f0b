"""The grader's programs, which run inside a sandbox under the rules of ``sandbox/inside``.

``checker.py`` runs a problem's tests, and ``solver.py`` runs the solution in another process.
"""

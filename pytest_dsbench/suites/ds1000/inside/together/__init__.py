"""The grader's program for a problem whose solution must share the checker's process.

These modules define no classes, which ``object.__subclasses__`` would hand out, and bind the library functions
that they need before any solution runs.
"""

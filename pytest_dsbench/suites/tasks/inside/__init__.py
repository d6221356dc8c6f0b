"""Scripts that run in a grader's sandbox, where nothing of this package can be imported."""

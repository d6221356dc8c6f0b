"""A user's own tasks of any kind: any files in, any files out, any grader."""

"""The public functions that fit: each checks its arguments, and fits all the rows or, with `by`, each group."""

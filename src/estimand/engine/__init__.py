"""From a model and its rows to a maximum: the objective, starts, the search and limits."""

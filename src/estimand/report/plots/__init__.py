"""Pictures of results. Each function takes and returns Matplotlib axes."""

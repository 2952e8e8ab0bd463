"""Users' data as checked blocks of rows, and the summaries folded over them."""

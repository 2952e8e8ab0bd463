"""Which rows of a file a stream has had already."""

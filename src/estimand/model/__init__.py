"""A model's holes: their names at any depth, their coordinates, links and priors."""

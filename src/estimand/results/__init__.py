"""What a fit can be asked: errors, intervals, tests and rankings."""

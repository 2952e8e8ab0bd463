"""Jobs that take many fits: selection, comparison, studies, classifiers, groups and streams."""

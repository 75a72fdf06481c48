"""English words, and the ways in which writers get them wrong."""

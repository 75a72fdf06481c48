"""Fill blanks, in one pipeline: request, window, length, propose, rank. `pipeline.py` runs the steps in that order."""

"""Files, tokenizers and the syntax of blanks."""

"""One request model for each operation. Flags, HTTP bodies and the manual's tables come from them. No torch here."""

"""Search and sampling over a decoder's session. Nothing here knows about text."""

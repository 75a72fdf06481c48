"""The one error that Hybrid raises for a user's mistake."""


class HybridError(Exception):
    """Something the user can mend. The message names the cause and the cure."""

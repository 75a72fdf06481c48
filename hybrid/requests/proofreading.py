"""The settings of `proofread`."""

from hybrid.settings import Request, option


class ProofreadRequest(Request):
    ignore: str | tuple[str, ...] = option((), "Words that are right as they stand, in upper or lower case.")
    min_confidence: float = option(0.1, "Leave out a slip whose replacement is less likely than this.", ge=0.01, le=1)

    @property
    def ignored(self) -> frozenset[str]:
        """In lower case and with straight apostrophes. Each word of a phrase counts."""
        phrases = (self.ignore,) if isinstance(self.ignore, str) else self.ignore
        return frozenset(" ".join(phrases).lower().replace("’", "'").split())

"""The settings of `proofread`."""

from typing import Annotated

from pydantic import BeforeValidator

from hybrid.settings import Request, in_order, option


class ProofreadRequest(Request):
    ignore: Annotated[str | tuple[str, ...], BeforeValidator(in_order)] = option(
        (), "Words that are right as they stand, in upper or lower case."
    )
    min_confidence: float = option(0.07, "Leave out a slip whose replacement is less likely than this.", ge=0.01, le=1)

    @property
    def ignored(self) -> frozenset[str]:
        """In lower case and with straight apostrophes. Each word of a phrase counts."""
        phrases = (self.ignore,) if isinstance(self.ignore, str) else self.ignore
        return frozenset(" ".join(phrases).lower().replace("’", "'").split())

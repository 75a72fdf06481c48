"""The settings of `rephrase`."""

from hybrid.settings import Request, option

MOST_OFFERS = 20


class RephraseRequest(Request):
    top: int = option(5, "The most offers to give, best first.", "Search", ge=1, le=MOST_OFFERS)

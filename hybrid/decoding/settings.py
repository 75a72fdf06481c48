"""The settings that a search runs with: a request's, over those of the checkpoint."""

from hybrid.requests.writing import GenerateRequest


class Decoding(GenerateRequest):
    """It adds the tokens that only a checkpoint can name."""

    first_token: int | None = None  # forced, as BART needs
    last_token: int | None = None  # forced at `max_tokens`
    end_tokens: tuple[int, ...] = ()  # those that end a text, if they aren't just the model's own

    @property
    def token_ids(self) -> list[int]:
        """Every token that a setting names."""
        forced = (token for token in (self.first_token, self.last_token) if token is not None)
        bad = (token for word in self.bad_words_ids for token in word)
        return [*forced, *bad, *self.end_tokens, *self.suppress_tokens, *self.begin_suppress_tokens]

"""Why a request to the Hugging Face hub failed, and the cure."""

import errno

from huggingface_hub import constants
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
)

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)


def status_of(error: BaseException) -> int | None:
    return error.response.status_code if isinstance(error, HfHubHTTPError) else None


def is_refusal(error: BaseException) -> bool:
    """Whether the hub answered no, as against being busy, down or out of reach."""
    status = status_of(error)
    return status is not None and 400 <= status < 500 and status != 429


def outage(error: BaseException) -> str | None:
    """The cause and the cure, if the hub is busy, down or switched off, whatever it was asked."""
    status = status_of(error) or 0
    if constants.HF_HUB_OFFLINE:
        return "The Hugging Face hub can't be reached, because HF_HUB_OFFLINE is set. Unset it."
    if status == 429:
        return "The Hugging Face hub has had too many requests from here (HTTP 429). Try again in a few minutes."
    if status >= 500:
        return f"The Hugging Face hub is out of order (HTTP {status}). Try again later."
    return None


def why_not_downloaded(error: BaseException, name: str, revision: str | None, started: bool = False) -> str:
    """`started` says that the hub had listed the model's files, and was asked for them."""
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:  # the library's wrapper for a failed request
        error = error.__cause__
    status, detail = status_of(error), " ".join(str(error).split())
    # For a model that is private or missing, the hub answers 401 to no token, and 404 to a good one.
    if isinstance(error, HfHubHTTPError) and status == 401 and "authorization" in error.response.request.headers:
        return (
            "The Hugging Face hub rejects your token, which is wrong, expired or revoked. Replace or unset HF_TOKEN, "
            "or log in again with `hf auth login --force`."
        )
    if isinstance(error, GatedRepoError):
        return f"{name} is gated. Accept its terms at {constants.ENDPOINT}/{name}, and log in with `hf auth login`."
    if isinstance(error, RevisionNotFoundError):
        return f"The Hugging Face hub has {name}, but no revision '{revision or 'main'}' of it. Check the revision."
    if isinstance(error, HFValidationError) or (status in (401, 404) and not started):
        return (
            f"'{name}' is neither a folder nor a model that the Hugging Face hub offers"
            f"{f' at revision {revision}' if revision else ''}. Check the spelling, as in google-t5/t5-small; a "
            "private model needs `hf auth login`."
        )
    if is_refusal(error):
        return f"The Hugging Face hub refuses to send {name} ({detail}). Check that your token may read it."
    if isinstance(error, OSError) and error.errno in DISK_FAULTS:
        return (
            f"{name} can't be written to {constants.HF_HUB_CACHE}: {error.strerror}. Make room there, or set "
            "HF_HUB_CACHE to a folder that you may write to."
        )
    if cause := outage(error):
        return cause
    if started:
        return (
            f"The download of {name} broke off ({detail}). Run it again: the files that are complete are kept, and "
            "the rest start over."
        )
    return f"The Hugging Face hub can't be reached ({detail}). Check the connection, and any proxy or HF_ENDPOINT."

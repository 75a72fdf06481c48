"""Upload a model to the Hugging Face hub."""

import tempfile
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HFValidationError, LocalTokenNotFoundError

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.storage.folders import CARD, MANIFEST, is_users_card, read_json
from hybrid.storage.hub_errors import outage, status_of
from hybrid.storage.saving import save_bundle

IN_A_NEW_REPOSITORY = {".gitattributes", CARD}
LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN, with a token that may write there."


def push_bundle(
    bundle: Bundle,
    repo_id: str,
    private: bool = True,
    standalone: bool = False,
    token: str | None = None,
    commit_message: str | None = None,
    card: Path | None = None,
) -> str:
    """Gives the commit's address. `card` is a README.md of the user's own, in place of the one that Hybrid writes."""
    api = hub.HfApi(token=token)
    try:
        url = api.create_repo(repo_id, private=private, exist_ok=True)
        info = api.model_info(url.repo_id)
        if private and not info.private:
            raise HybridError(
                f"{url.repo_id} already exists and is public, so nothing was uploaded. To publish the model there, "
                "give private=False, or --public to the command."
            )
        with tempfile.TemporaryDirectory() as scratch:
            folder, present = Path(scratch, "model"), {file.rfilename for file in info.siblings or ()}
            stale, keeps_card = _earlier_model(api, url.repo_id, present, Path(scratch, "earlier"))
            save_bundle(bundle, folder, standalone, hub_name=url.repo_id)
            if card:
                (folder / CARD).write_bytes(card.read_bytes())
            elif keeps_card:
                (folder / CARD).unlink()
            commit = api.upload_folder(
                repo_id=url.repo_id,
                folder_path=folder,
                delete_patterns=stale or None,
                commit_message=commit_message or "Upload a model with Hybrid",
            )
    except HybridError:
        raise
    except Exception as error:  # whichever HTTP client the hub library uses
        raise _explained(repo_id, error) from error
    return str(commit.commit_url)


def _earlier_model(api: hub.HfApi, repo_id: str, present: set[str], scratch: Path) -> tuple[list[str], bool]:
    """Patterns for the files of the model that the repository holds, and whether its card is the user's own."""
    if MANIFEST not in present and (strangers := present - IN_A_NEW_REPOSITORY):
        raise HybridError(f"{repo_id} holds {min(strangers)}, and no model that Hybrid saved. Push to another name.")
    for name in present & {MANIFEST, CARD}:
        api.hf_hub_download(repo_id, name, local_dir=scratch)
    files = read_json(scratch / MANIFEST).get("files", [])
    return [pattern for name in files for pattern in (name, f"{name}/*")], is_users_card(scratch / CARD)


def _explained(repo_id: str, error: Exception) -> HybridError:
    if isinstance(error, HFValidationError):
        return HybridError(f"'{repo_id}' can't name a model on the hub. Write it as user/name, as in me/my-model.")
    if status_of(error) in (401, 403) or isinstance(error, LocalTokenNotFoundError):
        return HybridError(f"The Hugging Face hub won't let you write to {repo_id}. {LOG_IN}")
    if cause := outage(error):
        return HybridError(f"{repo_id} couldn't be uploaded. {cause}")
    cause = " ".join(str(error).split())
    return HybridError(f"{repo_id} couldn't be uploaded ({cause}). Check the connection, and push it again.")

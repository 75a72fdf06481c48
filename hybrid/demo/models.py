"""What the page's list of models asks of the server. Nothing here loads or downloads one."""

from hybrid.demo.markup import Updates
from hybrid.serve.models import ServedModels, megabytes
from hybrid.storage.loading import hub_sources
from hybrid.storage.shipped import DEFAULT, shown_name


def on_request(models: ServedModels) -> Updates:
    """The models that the list offers besides those that the server was given."""
    for name in models.on_request:
        yield {"name": name}


def size(models: ServedModels, name: str) -> Updates:
    """What choosing this model would download, if anything."""
    if name not in models.on_request:
        name = models.chosen(name)
    if name == models.names[0] or models.is_loaded(name) or models.is_loading(name) or models.is_downloaded(name):
        return  # the first starts loading with the server
    parts = [source for source, _ in hub_sources(DEFAULT if name == shown_name(DEFAULT) else name)]
    made_of = "" if parts == [name] else f" is made of {' and '.join(parts)}. It"
    count = models.download_size(name)
    amount = f"of {megabytes(count)}" if count else "whose size the hub doesn't give"
    yield {"download": f"{name}{made_of} needs a download {amount}. The server then keeps it on its disk."}

"""Which files a corpus names, and what format each is in."""

import glob
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from hybrid.errors import HybridError
from hybrid.text.charset import COMPRESSED

FORMATS = {
    ".txt": "text",
    ".text": "text",
    ".md": "text",
    ".jsonl": "json",
    ".ndjson": "json",
    ".jsonlines": "json",
    ".jl": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
}
# Text that a parser reads. Apart from .md, a folder's files of these kinds count only where documents are read.
MARKUP = {
    ".md": "Markdown",
    ".markdown": "Markdown",
    ".mdx": "Markdown",
    ".html": "HTML",
    ".htm": "HTML",
    ".xhtml": "HTML",
    ".srt": "subtitles",
    ".vtt": "subtitles",
}
# These may look like text, and most of what they gave would be markup.
UNREAD = {
    ".pdf": "a PDF. Take its text out, as with pdftotext",
    ".rtf": "rich text. Save it as plain text",
    **dict.fromkeys(
        [".ass", ".ssa", ".sbv", ".sub", ".ttml"], "in a format of subtitles that isn't read. Save it as .srt"
    ),
}


def format_of(path: str | os.PathLike[str]) -> str | None:
    """The format that a file's extension names, compressed or not."""
    return "text" if markup_of(path) else FORMATS.get(extension_of(path))


def markup_of(path: str | os.PathLike[str]) -> str | None:
    return MARKUP.get(extension_of(path))


def extension_of(path: str | os.PathLike[str]) -> str:
    name = Path(os.fspath(path).lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix


def corpus_files(corpus: Any, layout: bool = True) -> list[Path] | None:
    """The files of a corpus in reading order, or None when it is an iterable of texts.

    Without `layout`, a folder's HTML and subtitles are left out, as nothing would parse them.
    """
    extensions = [*(FORMATS | MARKUP if layout else FORMATS)]
    if isinstance(corpus, str | os.PathLike):
        return _each_once(_expand(corpus, extensions))
    if isinstance(corpus, list | tuple) and corpus and _are_paths(corpus):
        return _each_once([file for name in corpus for file in _expand(name, extensions)])
    return None


def _are_paths(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether a list of strings names files. One real file is enough, so that a misspelt one isn't taken for text."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    return all(map(_looks_like_path, items)) or any(
        isinstance(item, os.PathLike) or (item.lower().endswith((*FORMATS, *MARKUP, *COMPRESSED)) and _exists(item))
        for item in items
    )


def _looks_like_path(item: str | os.PathLike[str]) -> bool:
    name = os.fspath(item)
    return format_of(name) is not None or _exists(name) or (len(name.split()) == 1 and bool({"/", os.sep} & set(name)))


def _exists(name: str | os.PathLike[str]) -> bool:
    return os.path.exists(name)  # noqa: PTH110 (Path.exists raises when a text is too long to be a name)


def _expand(name: str | os.PathLike[str], extensions: list[str]) -> list[Path]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not os.fspath(name):
        raise HybridError("An empty name is not a file. Give a file, a folder or a pattern.")
    if _exists(path):
        return _files_at(path, extensions)
    matches = sorted(_matches(path)) if len(str(path)) < 4096 else []
    if not matches:
        raise HybridError(f"There is no file or folder '{str(name)[:200]}'. Check the name.")
    # `**` matches a folder and its files too, and `*` may match a link that leads upwards.
    matches = [match for match in matches if not _leads_upwards(Path(match))]
    return list(dict.fromkeys(file for match in map(Path, matches) for file in _files_at(match, extensions)))


def _leads_upwards(path: Path) -> bool:
    return path.is_symlink() and path.parent.resolve().is_relative_to(os.path.realpath(path))


def _files_at(path: Path, extensions: list[str]) -> list[Path]:
    return _walk(path, extensions) if path.is_dir() else [path]


def _matches(pattern: Path) -> list[str]:
    """As a recursive `glob`, whose own `**` would go round a link to a parent folder again and again."""
    if "**" not in pattern.parts:
        return glob.glob(str(pattern))  # noqa: PTH207 (Path.glob takes no absolute pattern, and finds hidden files)
    at = pattern.parts.index("**")
    tops, rest = filter(Path.is_dir, map(Path, _matches(Path(*pattern.parts[:at])))), pattern.parts[at + 1 :]
    folders = (parent for top in tops for parent, _, _ in _folders(top))
    return [match for folder in folders for match in _matches(Path(glob.escape(folder), *rest))]


def _folders(top: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, in name order and without hidden folders. A link is followed, unless it leads back or upwards."""
    seen = {top.resolve(), *top.resolve().parents}
    for parent, folders, names in os.walk(top, onerror=_refuse, followlinks=True):
        visible = sorted(name for name in folders if not name.startswith("."))
        folders.clear()
        for name in visible:
            if (real := Path(parent, name).resolve()) not in seen and not _leads_upwards(Path(parent, name)):
                seen.add(real)
                folders.append(name)
        yield parent, folders, names


def _each_once(files: list[Path]) -> list[Path]:
    """Of several links to one file, only the first. A name that was given twice on purpose stays twice."""
    first: dict[object, Path] = {}
    return [file for file in files if first.setdefault(_identity(file), file) == file]


def _identity(file: Path) -> object:
    try:
        status = file.stat()
    except OSError as error:  # such as a link to nothing
        _refuse(error)
    return (status.st_dev, status.st_ino) if status.st_ino else file.resolve()  # some file systems have no inodes


def _walk(folder: Path, extensions: list[str]) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in _folders(folder):
        if "dataset_dict.json" in names and folders:
            raise HybridError(
                f"{parent} holds the splits {', '.join(folders)} of a data set. Name one, such as "
                f"{Path(parent, 'train' if 'train' in folders else folders[0])}."
            )
        if "dataset_info.json" in names and "state.json" in names:
            names = _shards(Path(parent, "state.json"))
        files += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    readable = [file for file in files if extension_of(file) in extensions]
    if not readable:
        raise HybridError(
            f"{folder} holds no {', '.join(extensions)} file. Name other files one by one or by a pattern."
        )
    if others := [file for file in files if extension_of(file) not in extensions]:
        logging.getLogger(__name__).warning(
            "Left out %d of the files in %s for their extension, such as %s.", len(others), folder, others[0].name
        )
    return readable


def _shards(state: Path) -> list[str]:
    """The files with the rows of a data set that `save_to_disk` wrote. Its folder also has notes and caches."""
    try:
        return [Path(each["filename"]).name for each in json.loads(state.read_bytes())["_data_files"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise HybridError(f"{state} doesn't list its data set's files ({error!r}). Save the data set again.") from None


def _refuse(error: OSError) -> NoReturn:
    raise HybridError(f"Can't read {error.filename}: {error.strerror}.")


def file_stamps(files: list[Path]) -> list[tuple[Path, int, int]]:
    """Each file's path, size and time, by which a cache knows it without reading it."""
    return [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def cache_root() -> Path:
    """Where tokenised corpora and learned vocabularies are kept, unless a folder is named."""
    return Path(os.environ.get("HYBRID_CACHE") or Path.home() / ".cache" / "hybrid")

"""Count the lines in `hybrid/` that ask what kind of model they hold, and fail if there are too many.

Such a line must change with each new kind or family. Ask the `Bundle`, the format or the `Family` what it can do.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

LIMIT = 15
ROOTS = {"Bundle", "Network", "BlankFormat", "Family"}
MODELS = ("bundle", "network", "model", "encoder", "decoder", "format", "config")


def subclasses(trees: list[ast.Module]) -> set[str]:
    bases = {
        node.name: set(map(ast.unparse, node.bases))
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    }
    found: set[str] = set()
    while more := {name for name, parents in bases.items() if parents & (ROOTS | found)} - found:
        found |= more
    return found


def asking(tree: ast.Module, classes: set[str]) -> Iterator[int]:
    """The numbers of the lines that test a class, probe for an attribute, or compare a kind's or a family's name."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Call | ast.Compare):
            continue
        names_class = any(isinstance(each, ast.Name) and each.id in classes for each in ast.walk(node))
        if isinstance(node, ast.Compare):
            asks = names_class or any(map(_is_a_models_name, [node.left, *node.comparators]))
        elif (function := ast.unparse(node.func)) == "hasattr":
            asks = ast.unparse(node.args[0]).endswith(MODELS)
        else:
            asks = names_class and function in ("isinstance", "issubclass")
        if asks:
            yield node.lineno


def _is_a_models_name(node: ast.expr) -> bool:
    text = ast.unparse(node)
    owner, _, attribute = text.rpartition(".")
    return "model_type" in text or (attribute in ("kind", "name", "norm") and owner.endswith(MODELS))


def main(package: Path) -> None:
    sources = {path: path.read_text(encoding="utf-8") for path in sorted(package.rglob("*.py"))}
    trees = {path: ast.parse(source) for path, source in sources.items()}
    classes = subclasses(list(trees.values()))
    lines = [(path, number) for path, tree in trees.items() for number in sorted(set(asking(tree, classes)))]
    print(f"{len(lines)} lines test a model's kind, family or class, and the limit is {LIMIT}.")
    if len(lines) > LIMIT:
        sys.exit("\n".join(f"{path}:{at}: {sources[path].splitlines()[at - 1].strip()}" for path, at in lines))


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "hybrid"))

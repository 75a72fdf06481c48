"""`hybrid finetune` and `predict`."""


def finetune() -> None:
    raise NotImplementedError


def predict() -> None:
    raise NotImplementedError

"""`hybrid compare`."""


def compare() -> None:
    raise NotImplementedError

"""Long lists of names, which read better as words than as quoted items."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())

"""Fields of codes, which carry the words that they stand for."""

from collections.abc import Sequence

from torch import Tensor

from minidgl.base import DGLError


def categories(field: Tensor) -> list[str]:
    """The words that a field of `from_tables` stands for: code `i` was `categories(field)[i]`."""
    if (words := words_of(field)) is None:
        raise DGLError(
            "This field has no categories. Ask for those of the very tensor that from_tables made "
            "of a column of words, before it is indexed or moved to another device."
        )
    return list(words)


def words_of(x: Tensor) -> tuple[str, ...] | None:
    return getattr(x, "_categories", None)


def with_words(x: Tensor, words: Sequence[str] | None) -> Tensor:
    if words is not None:
        vars(x)["_categories"] = tuple(words)
    return x

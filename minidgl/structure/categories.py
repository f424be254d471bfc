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


def shared_words(pieces: Sequence[Tensor], name: str) -> tuple[str, ...] | None:
    """The words of the fields `name` that are to be joined, whose codes must mean the same."""
    if words_of(pieces[0]) is None:
        return None
    words, *others = dict.fromkeys(w for w in map(words_of, pieces) if w is not None)
    if others:
        raise DGLError(
            f"The codes of {name!r} stand for {words!r:.80} in one part and for {others[0]!r:.80} "
            f"in another, so cannot be joined. Give from_tables one list of all the words, as "
            f"categories={{{name!r}: [...]}}, or leave the field out."
        )
    return words

"""Fields of codes, and the words that they stand for.

A frame keeps those in `Frame.categories`. Outside one, a tensor carries them as an attribute.
"""

from collections.abc import Iterable, Sequence

from torch import Tensor

from minidgl.base import DGLError


def categories(field: Tensor) -> list[str]:
    """The words that a field of `from_tables` stands for: code `i` was `categories(field)[i]`."""
    if (words := words_of(field)) is None:
        raise DGLError(
            "This tensor has no categories. Ask for those of a field that from_tables made of a "
            "column of words, as the graph gives it: categories(g.ndata[name])."
        )
    return list(words)


def words_of(x: Tensor) -> tuple[str, ...] | None:
    return getattr(x, "_categories", None)


def with_words(x: Tensor, words: Sequence[str] | None) -> Tensor:
    if words is not None:
        vars(x)["_categories"] = tuple(words)
    return x


def shared_words(pieces: Iterable[Tensor], name: str) -> tuple[str, ...] | None:
    """The words of the fields `name` that are to be joined, whose codes must mean the same."""
    words, *others = dict.fromkeys(filter(None, map(words_of, pieces))) or [None]
    if others:
        raise DGLError(
            f"The codes of {name!r} stand for {words!r:.80} in one part and for {others[0]!r:.80} "
            f"in another, so cannot be joined. Give from_tables one list of all the words, as "
            f"categories={{{name!r}: [...]}}, or leave the field out."
        )
    return words

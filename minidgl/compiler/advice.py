"""What a user can do about each cause of a stop."""

from typing import Any

from minidgl.record import Call, Stop

_ADVICE = {
    # In a message
    "no rule fuses it": (
        "If it reads only one end, apply it to the node field before the call. If it treats each "
        "edge alone, spell it with the functions that the manual lists under Custom functions."
    ),
    "it does not fuse with these arguments or axes": (
        "Only work within a row fuses, as the manual lists it under Custom functions, and not in "
        "a no_grad or autocast block of its own. Compute what mixes edges outside the function."
    ),
    "it draws random numbers for all the edges at once": (
        "Drawing them in tiles would change the result. Draw for the node field or the reduced "
        "result instead. Dropout fuses in evaluation mode."
    ),
    "its statistics need all the edges at once": (
        "Normalise the reduced result, or use LayerNorm. In evaluation mode this call fuses."
    ),
    "storing it is quicker than tiles at this size": (
        "Nothing needs to change: from eight million numbers in a tensor, it runs in tiles. A "
        "linear layer that comes last, before a sum or a mean, runs on the nodes instead."
    ),
    "tiles would save too little for what they compute twice": (
        "Nothing needs to change: its products are wide, or its result is needed whole. Where "
        "tiles save any memory, they take over once the tensors reach 2 GB."
    ),
    "it was computed in full": (
        "Torch made it from edge fields or other real tensors, by calls that are cheap at this "
        "size or that no rule knows. If it does not change from step to step, compute it once."
    ),
    "its values are not all finite": (
        "NaN and infinity must end up where the generic path puts them. Remove them from the "
        "fields, for example with torch.nan_to_num."
    ),
    "it has a weight for each feature": (
        "Softmax stores its weights. One for each head costs less than one for each feature."
    ),
    "it joins the features of different ends": (
        "Put a Linear, a sum over features or the reducer straight after the cat, and its parts "
        "stay apart."
    ),
    "its result is kept after the call": (
        "A list or an attribute still holds it, so it must be made. Keep it only if needed."
    ),
    "it may change a tensor that is in use": "Write x = x + y in place of x += y.",
    "the compiler cannot see into it": (
        "An autograd.Function or a checkpoint needs real tensors. If it treats each edge alone, "
        "torch's own functions in its place would fuse."
    ),
    # In a reducer
    "it has an effect, which must happen once for each bucket": (
        "Move in-place writes, BatchNorm and random draws other than dropout out of the reducer, "
        "into the message or the update function."
    ),
    "the degree or the number of nodes is used as a plain number": (
        "Arithmetic, min(k, degree), and math and NumPy functions of mailbox.shape[1] fuse; int(), "
        "range() and printing do not. For a loop over the messages, nothing helps."
    ),
    "the code depends on the degree or the number of nodes": (
        "If both branches could run for every degree, store g.in_degrees() as a field and choose "
        "with torch.where; for a top k, write min(k, degree). Otherwise nothing helps."
    ),
    "an exported program needs np.log and the like, not math": (
        "NumPy's functions of mailbox.shape[1] are exported; those of math and float() cannot be."
    ),
    "tracing it for each degree would be slower than buckets": (
        "math.sqrt, float() and len() give plain numbers. np.sqrt and m.shape[0] need one trace."
    ),
    "the ids differ from bucket to bucket": (
        "Store g.nodes(), or what you look up with them, as a field, and read it from nodes.data."
    ),
    "the result is not computed from the mailbox alone": (
        "Return tensors that are made from nodes.mailbox and nodes.data, reduced over dim=1."
    ),
    "something from this bucket is kept after the call": (
        "Keep none of the reducer's tensors or sizes; return what you need as a field."
    ),
    "it is not a plain, dense tensor": "Convert the field to a dense tensor of real numbers.",
}
_IN_REDUCER = (
    "So the reducer runs in buckets. These fuse: work on each message alone, and sum, mean, max, "
    "min, var, logsumexp, softmax, topk, median, a sliced sort, a position or an RNN over dim=1. "
    "If it cannot be written with those, nothing helps."
)
_OTHER = (
    "The result is right, but came from the generic path. If a degree or a tensor went to C code, "
    "pass int(degree), or call x.data_ptr() first; otherwise, please report this."
)


def add_stop(call: Call, reason: str, where: Any, in_reducer: bool = False) -> None:
    """Record a stop at a line or a function. A reason is a cause, perhaps after a call's name."""
    cause = reason.split(": ", 1)[-1]
    has_no_rule = cause in ("no rule fuses it", "it does not fuse with these arguments or axes")
    advice = _IN_REDUCER if in_reducer and has_no_rule else _ADVICE.get(cause, _OTHER)
    stop = Stop.at(where, reason, advice)
    if not any((old.file, old.line) == (stop.file, stop.line) for old in call.stops):
        call.stops.append(stop)

"""Run the user's function on lazy tensors, and record its torch calls on a tape.

    trace       sees each call, and puts off those that a rule accepts
    message     what is particular to a message function; `reducer`, to a reducer
    lazy        the stand-in for a tensor; `sizes`, for a degree
    effects     torch's modes when a call began, and what a second run would have to undo

The tracer knows no kernel, and computes nothing: it asks `schedule` for that.
"""

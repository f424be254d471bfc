"""The other methods of `Graph`, as one flat mixin for each subject. None holds any state."""

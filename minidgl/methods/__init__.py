"""The other methods of `Graph`, as one flat mixin for each subject. None holds any state."""

from minidgl.methods.batch_sizes import Batches as Batches
from minidgl.methods.copies import Copies as Copies
from minidgl.methods.edits import Edits as Edits
from minidgl.methods.matrices import Matrices as Matrices
from minidgl.methods.queries import Queries as Queries
from minidgl.methods.selections import Selections as Selections
from minidgl.methods.subgraphs import Subgraphs as Subgraphs
from minidgl.methods.types import Types as Types

"""Tools for learning message passing: `explain`, `check_layer` and pictures."""

from minidgl.teaching.checker import Failure as Failure
from minidgl.teaching.checker import Report as Report
from minidgl.teaching.checker import check_layer
from minidgl.teaching.course import citations as citations
from minidgl.teaching.course import grade as grade
from minidgl.teaching.explanation import Explanation as Explanation
from minidgl.teaching.explanation import explain
from minidgl.teaching.pictures import draw as draw
from minidgl.teaching.pictures import draw_formats as draw_formats
from minidgl.teaching.pictures import draw_influence as draw_influence
from minidgl.teaching.step import Step as Step

__all__ = ["check_layer", "explain"]

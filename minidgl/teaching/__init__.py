"""Tools for learning message passing: `explain`, `follow`, `smoothing`, `check_layer`, pictures."""

from minidgl.teaching.checker import Failure, Report, check_layer
from minidgl.teaching.course import citations, grade, show_source
from minidgl.teaching.explainer import Combination, Explanation, Step, explain
from minidgl.teaching.oversmoothing import Smoothing, smoothing
from minidgl.teaching.pictures import draw, draw_formats, draw_influence
from minidgl.teaching.receptive_field import Layer, Share, Trail, follow

__all__ = ["Combination", "Explanation", "Failure", "Layer", "Report", "Share", "Smoothing", "Step"]
__all__ += ["Trail", "check_layer", "citations", "draw", "draw_formats", "draw_influence"]
__all__ += ["explain", "follow", "grade", "show_source", "smoothing"]

"""Tools for learning message passing: `explain`, `follow`, `smoothing`, `check_layer`, pictures."""

from minidgl.teaching.checker import Failure as Failure
from minidgl.teaching.checker import Report as Report
from minidgl.teaching.checker import check_layer as check_layer
from minidgl.teaching.course import citations as citations
from minidgl.teaching.course import grade as grade
from minidgl.teaching.course import show_source as show_source
from minidgl.teaching.explainer import Explanation as Explanation
from minidgl.teaching.explainer import explain as explain
from minidgl.teaching.explainer.combination import Combination as Combination
from minidgl.teaching.explainer.step import Step as Step
from minidgl.teaching.oversmoothing import Smoothing as Smoothing
from minidgl.teaching.oversmoothing import smoothing as smoothing
from minidgl.teaching.pictures import draw as draw
from minidgl.teaching.pictures import draw_formats as draw_formats
from minidgl.teaching.pictures import draw_influence as draw_influence
from minidgl.teaching.receptive_field import Layer as Layer
from minidgl.teaching.receptive_field import Share as Share
from minidgl.teaching.receptive_field import Trail as Trail
from minidgl.teaching.receptive_field import follow as follow

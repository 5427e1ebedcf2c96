"""Reports on a user's own table or study, as the command line and the chapters make them."""

from vduq.reports.page import write_html
from vduq.reports.prediction import PredictionReport
from vduq.reports.question import Question, predictions
from vduq.reports.study import StudyReport

__all__ = ["PredictionReport", "Question", "StudyReport", "predictions", "write_html"]

"""Finding a good schedule: at once by the rules, or by a search that measures or estimates."""

from workbench.search.autoschedule import autoschedule
from workbench.search.records import Records
from workbench.search.results import Trial, Tuning
from workbench.search.trials import why_untimed
from workbench.search.tuner import tune

__all__ = ["Records", "Trial", "Tuning", "autoschedule", "tune", "why_untimed"]

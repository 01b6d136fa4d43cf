"""Evolve the harness of a coding agent, and find out whether the gain is real.

The names here are the whole public API. Each is imported on first use, so that `evo2 --help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evo2.api import (
        audit_runs,
        check_tasks,
        export_run,
        learn_experience,
        learn_router,
        mine_tasks,
        run_coevolve,
        run_compare,
        run_eval,
        run_grade,
        run_search,
        run_study,
        run_train,
        split_tasks,
        train_agent,
        train_consolidator,
        verify_bundle,
        view_run,
    )
    from evo2.audit.run import AuditResult
    from evo2.clean import CleanResult, clean_up
    from evo2.config.campaign import Campaign
    from evo2.config.loading import load_campaign
    from evo2.core.episode import Answer, Episode, Grade, Task, Tool
    from evo2.core.errors import BadInput, Evo2Error, Outage
    from evo2.core.files import File
    from evo2.core.progress import Progress
    from evo2.doctor import check_campaign
    from evo2.evaluate.check import CheckResult
    from evo2.report.bundle.verify import VerifyResult
    from evo2.report.result import AgentResult, CompareResult, EvalResult, SearchResult, TrainResult, read_run
    from evo2.router.run import RouteResult
    from evo2.scaffold import init_campaign
    from evo2.schema import json_schema
    from evo2.search.methods.base import Method
    from evo2.service.api import EvolveResult, GateResult, LineageResult, Service, StopResult, WorkResult
    from evo2.study.design import Study, load_study
    from evo2.study.splitting import SplitResult
    from evo2.study.tables import StudyResult
    from evo2.suites.base import Suite
    from evo2.suites.mining.options import MineResult

__all__ = [
    "AgentResult",
    "Answer",
    "AuditResult",
    "BadInput",
    "Campaign",
    "CheckResult",
    "CleanResult",
    "CompareResult",
    "Episode",
    "EvalResult",
    "Evo2Error",
    "EvolveResult",
    "File",
    "GateResult",
    "Grade",
    "LineageResult",
    "Method",
    "MineResult",
    "Outage",
    "Progress",
    "RouteResult",
    "SearchResult",
    "Service",
    "SplitResult",
    "StopResult",
    "Study",
    "StudyResult",
    "Suite",
    "Task",
    "Tool",
    "TrainResult",
    "VerifyResult",
    "WorkResult",
    "audit_runs",
    "check_campaign",
    "check_tasks",
    "clean_up",
    "export_run",
    "init_campaign",
    "json_schema",
    "learn_experience",
    "learn_router",
    "load_campaign",
    "load_study",
    "mine_tasks",
    "read_run",
    "run_coevolve",
    "run_compare",
    "run_eval",
    "run_grade",
    "run_search",
    "run_study",
    "run_train",
    "split_tasks",
    "train_agent",
    "train_consolidator",
    "verify_bundle",
    "view_run",
]

_HOMES = (
    "core.errors",
    "core.files",
    "core.episode",
    "core.config_file",
    "schema",
    "scaffold",
    "evaluate.progress",
    "report.result",
    "study.design",
    "search.methods.base",
    "api",
    "service",
    "doctor",
    "clean",
)
"""Lightest first."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            modules = (import_module(f"evo2.{home}") for home in _HOMES)
            return next(getattr(module, name) for module in modules if hasattr(module, name))
        raise AttributeError(f"module 'evo2' has no attribute '{name}'")

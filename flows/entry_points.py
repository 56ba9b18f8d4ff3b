"""The flows that prefect.yaml deploys. Each takes `job`, the path of a job file."""

from tensorflow_free_tl.flows.jobs.pipelines import decompose_flow, fit_flow, score_flow

__all__ = ["decompose_flow", "fit_flow", "score_flow"]

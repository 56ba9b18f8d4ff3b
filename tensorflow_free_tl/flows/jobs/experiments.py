"""The general flow's work: fit every model on every split, compare them, and report."""

from functools import partial
from typing import Any

import numpy as np

import tensorflow_free_tl as tftl
from tensorflow_free_tl.flows.fitting import open_selection
from tensorflow_free_tl.flows.jobs.files import Job
from tensorflow_free_tl.flows.jobs.runs import Run
from tensorflow_free_tl.flows.jobs.splits import groups_of
from tensorflow_free_tl.flows.jobs.trials import Trial, plan_trials, run_trial
from tensorflow_free_tl.flows.naming import file_name
from tensorflow_free_tl.flows.reports import comparisons
from tensorflow_free_tl.flows.reports.figures import error_pictures, model_pictures
from tensorflow_free_tl.flows.reports.pages import Picture
from tensorflow_free_tl.flows.selection import Selection
from tensorflow_free_tl.flows.tables import Row, Table

Findings = tuple[dict[str, Table], list[Picture]]


def run_experiment(run: Run, store: str) -> tuple[Selection, Findings]:
    """Fit the job's models, and return their samples and what the report is to show."""
    samples = open_selection(store, run.job.data)
    trials = plan_trials(run.job, samples)

    def work(trial: Trial) -> Row:
        return run_trial(trial, samples, run.client, alone=len(trials) == 1)

    outcomes = run.stages([(trial.stage(samples), partial(work, trial)) for trial in trials])
    results: dict[str, list[Row]] = {trial.model: [] for trial in trials}
    for trial, outcome in zip(trials, outcomes, strict=True):
        results[trial.model].append(outcome.result)
    return samples, run.step("evaluate", partial(_evaluate, run.job, samples, trials, results))


def _evaluate(
    job: Job, samples: Selection, trials: list[Trial], results: dict[str, list[Row]]
) -> Findings:
    y = samples.targets.compute()
    splits = [trial.split for trial in trials if trial.model == trials[0].model]
    tables: dict[str, Table] = {}
    pictures: list[Picture] = []
    ranking = list(job.models)
    if len(splits[0].test):
        groups = np.empty(len(samples), object)
        for name, members in groups_of(samples, job.report.by or job.split.each):
            groups[members] = name
        found = comparisons.held_out(y, splits, groups, results, job.classifies)
        tables |= comparisons.score_tables(job, found, results)
        headlines = {model: next(iter(found.overall(model).values())) for model in ranking}
        ranking.sort(key=headlines.__getitem__, reverse=job.classifies)
        if not job.classifies:
            pictures += error_pictures(ranking[0], found.true, found.predicted)
    tables |= comparisons.validation_table(results)
    for model, fits in {} if job.classifies else results.items():
        tables[f"outputs-{file_name(model)}"] = comparisons.output_table(model, y, splits, fits)
    return tables, pictures + _pictures_of_best(job, ranking, trials)


def _pictures_of_best(job: Job, ranking: list[str], trials: list[Trial]) -> list[Picture]:
    """Draw the first fit of the best model that has one set of weights, a tensor one if any."""

    def plainness(model: str) -> Any:
        settings = job.models[model]
        return bool(settings.n_clusters), bool(settings.reduce), settings.rank == ("full",)

    best = min(ranking, key=plainness)
    trial = next(trial for trial in trials if trial.model == best)
    return model_pictures(f"{best} {trial.split.name}".strip(), tftl.load(trial.output))

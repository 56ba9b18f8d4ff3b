# Deploys the three flows to a process work pool. From this folder:
#
#   prefect worker start --pool tftl --type process --install-policy never &
#   prefect deploy --all
#
# The worker creates the pool. It must have tensorflow_free_tl installed, and see this folder
# under the same path. Point each `job` at your own job file.
name: tftl

deployments:
  - name: refit
    entrypoint: entry_points.py:fit_flow
    parameters:
      job: refit.toml
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    # Runs of one job share its output folder, so they wait for each other.
    concurrency_limit: 1
    work_pool: &pool
      name: tftl
      job_variables:
        env:
          DO_NOT_TRACK: "1"

  - name: score
    entrypoint: entry_points.py:score_flow
    parameters:
      job: score.toml
    schedules:
      - cron: "30 * * * *"
        timezone: UTC
    concurrency_limit: 1
    work_pool: *pool

  - name: decompose
    entrypoint: entry_points.py:decompose_flow
    parameters:
      job: orl-decompose.toml
    concurrency_limit: 1
    work_pool: *pool

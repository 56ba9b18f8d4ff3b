"""Job files, stages, Prefect flows and reports."""

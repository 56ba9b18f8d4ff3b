"""Job files, and the Prefect flows that carry them out."""

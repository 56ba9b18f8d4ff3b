"""Tables, plots and pages that say what a job found."""

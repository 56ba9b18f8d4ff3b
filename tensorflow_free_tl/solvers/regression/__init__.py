"""CP regression: one damped Newton loop for every loss, penalty and route."""

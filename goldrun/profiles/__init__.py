"""The executions (timing, time per operator, event counts and dumps), and profiles from any source."""

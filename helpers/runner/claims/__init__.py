"""The parts of the scorecard: runs, estimates, measures, controls and verdicts."""

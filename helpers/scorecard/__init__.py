"""The papers' claims, judged by the tables of runs."""

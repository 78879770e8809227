"""ACE: concepts discovered from the segments of a class's images."""

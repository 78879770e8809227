"""The most that may be asked for, each well above real use. docs/limits.md lists these, and the readers' own."""

# By the name of the argument, or of the things counted.
LIMITS = {
    "concepts": 10_000,
    "concepts with against='others'": 500,
    "classes": 50_000,
    "random sets": 2_000,
    "CAVs a layer (concepts times random sets)": 2_000_000,
    "places in the random sets (n_sets times set_size)": 2_000_000,
    "images": 20_000_000,
    "n_classes": 200_000,
    "n_sets": 2_000,
    "set_size": 100_000,
    "batch_size": 1_000_000,
    "epochs": 1_000_000,
    "workers": 256,
    "threads": 1_024,
    "concepts to discover": 100,
    "concepts to erase": 32,
    "n_clusters": 2_000,
    "n_discovery": 10_000,
    "A resolution": 10_000,
    "segments (n_discovery times the sum of the resolutions)": 500_000,
}


def check_limit(things: str, n: int, advice: str) -> None:
    if n > LIMITS[things]:
        raise ValueError(f"That is {n:,} {things}, and the limit is {LIMITS[things]:,}. {advice}")

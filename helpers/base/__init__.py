"""What every subject needs: safe files, digests, seeds, limits and text."""

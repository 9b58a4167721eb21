"""Results on disk. docs/saving.md describes the format."""

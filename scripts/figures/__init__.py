"""The figures of docs/results.md that no report holds. Run a module as `python -m scripts.figures.NAME`."""

"""One module a parser, each with `seeds(scratch)` and `run(data)`."""

"""Times the encoders, the readers and training: `python -m benchmarks --help`."""

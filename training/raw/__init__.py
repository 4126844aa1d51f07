"""Training data as it was recorded: lists of files, RGB-D videos, and their scans in the models' frame."""

"""Fine-tuning, and the study of how many labels it needs."""

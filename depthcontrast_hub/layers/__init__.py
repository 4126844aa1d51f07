"""Network layers shared by the architectures."""

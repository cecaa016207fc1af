"""The forms of the scripts that were written with no knowledge of the model."""

"""What each kind of processor offers, for the passes and the targets to choose by."""

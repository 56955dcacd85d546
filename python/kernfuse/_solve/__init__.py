"""`kernfuse solve`: from a problem to a submission."""

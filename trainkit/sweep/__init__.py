"""Many runs: planning them, running them side by side, searching, and comparing the results."""

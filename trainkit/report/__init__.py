"""What the user sees. Reporters get plain records, and cannot steer a run."""

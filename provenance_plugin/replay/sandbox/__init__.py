"""The confined processes in which the service runs an app's code again."""

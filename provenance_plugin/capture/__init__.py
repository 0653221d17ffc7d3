"""What runs inside an app's workers: hooks that journal each step."""

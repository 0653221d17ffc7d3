"""Every use of a private Faust attribute. Each has a test in tests/faust_private."""

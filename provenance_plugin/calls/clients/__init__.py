"""One adapter for each client library. Importing a module here hooks its library."""

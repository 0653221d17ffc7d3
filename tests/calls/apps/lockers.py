"""A small client of a store, for which the product has no adapter."""

from pathlib import Path


class Lockers:
    def __init__(self, folder):
        self.folder = folder

    def fetch(self, name):
        path = Path(self.folder, name)
        return path.read_text() if path.exists() else None

    def store(self, name, text):
        Path(self.folder, name).write_text(text)

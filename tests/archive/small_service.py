"""The command, making directories of a few pieces, as it would of a long history's."""

from unittest.mock import patch

from provenance_plugin.cli.main import main
from tests.index.small import supporting_parts

if __name__ == "__main__":
    with supporting_parts(), patch("provenance_plugin.archive.writing.PART_MS", 0):
        raise SystemExit(main())

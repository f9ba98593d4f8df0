"""`dsbuild import`: other programs' files, read into a `Writer`."""

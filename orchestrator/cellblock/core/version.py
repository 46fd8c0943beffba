"""The release of Cellblock."""

VERSION = "0.1.0"

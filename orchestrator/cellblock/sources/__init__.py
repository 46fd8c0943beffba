"""Folders, repositories and patches, packed as tars without obeying anything in them."""

"""What all readers of files share: documents, archives and paths."""

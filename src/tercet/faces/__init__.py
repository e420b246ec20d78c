"""Finding faces, choosing among them, and aligning them. It needs the extra `faces`."""

"""Enrolled identities: their file, the search among them, and the `Gallery` that joins the two."""

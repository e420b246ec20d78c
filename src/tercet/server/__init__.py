"""An HTTP API and a page, over the Python API."""

"""Labelled images, as people really keep them."""

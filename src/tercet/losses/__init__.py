"""Triplet and contrastive losses, for explicit rows and for labelled batches."""

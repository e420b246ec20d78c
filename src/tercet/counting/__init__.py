"""The kernels: how many negatives lie below each of a row's thresholds?

For an anchor a and a positive p, the triplet with n is active when d(a,n) < d(a,p) + margin. So
the triplets need not be listed. Counting them gives the loss's derivative with respect to each
distance, a matrix W, and the gradient for the rows follows from products with W. The same counts
are the ranks that retrieval metrics need.

This package imports nothing itself, so that each back end costs its import only when it is used.
"""

"""The tables and figures of both papers, from the public data sets."""

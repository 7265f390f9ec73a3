"""A Bayes net's learned tables, and a bridge to pyAgrum for BIF files and inference."""

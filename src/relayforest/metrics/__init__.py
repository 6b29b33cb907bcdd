"""What metrics are made of, whatever the outcome: their names, intervals, curves and tables."""

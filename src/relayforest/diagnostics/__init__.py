"""What a forest can say about itself: out-of-bag metrics, importances, and whether its votes have settled."""

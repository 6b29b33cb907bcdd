"""Out-of-bag votes across sites: what the coordinator asks, and the totals with which a site answers."""

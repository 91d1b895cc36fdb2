"""Hard clustering: k-means and peeling."""

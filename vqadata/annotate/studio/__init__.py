"""Install and run Label Studio, and synchronise tasks and annotations with it."""

"""Watch a running pipeline over HTTP: a page for people, and metrics for Prometheus."""

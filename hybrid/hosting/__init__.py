"""What the demo and the HTTP API share: loading their models, and their limits."""

"""What the demo and the HTTP API share: loading their models, their limits, and who may reach them."""

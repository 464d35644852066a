"""What both methods use: data, spans and metrics, layers, the loop, devices, checkpoints."""

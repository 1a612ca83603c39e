"""What gonogo is compared with. Each peer is written to run at its best."""

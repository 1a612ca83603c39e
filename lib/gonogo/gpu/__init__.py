"""What the numerics share: finding the device, compiling, graphs and host transfers."""

// One thread that does nothing, so its time is that of a launch.

extern "C" __global__ void empty() {}

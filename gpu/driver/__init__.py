"""What talks to an OpenCL driver: devices, programs and events."""

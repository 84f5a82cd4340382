"""Worker checks, timeouts and memory limits, for the build and the solve."""

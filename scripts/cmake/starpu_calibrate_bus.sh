#!/bin/sh
# Installed beside the bundled StarPU, whose own tool looks for its library where it was built.
bundle=${0%/*}/..
LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$bundle/libexec/starpu_calibrate_bus" "$@"

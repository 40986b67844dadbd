// Debian's archive of HDF5 is compiled for programs, and expects stdout and stderr within reach of its own code. The
// linker's --wrap gives it these. The shared HDF5 would have its filters, converters and lock in common with h5py.
#include <cstdio>

extern "C" {
extern std::FILE* __real_stdout;
extern std::FILE* __real_stderr;
std::FILE* __wrap_stdout = __real_stdout;
std::FILE* __wrap_stderr = __real_stderr;
}

// A test double of libcuda.so.1 with several GPUs, which enforces the documented rules of contexts,
// events and access. What CUDA leaves undefined is a sticky fault here. Work runs inside whichever call
// finds it ready. The host cannot touch device memory.
//
// These variables of the environment describe the machine:
//   DOUBLE_GPUS                how many there are (2)
//   DOUBLE_PEERS               0 if they cannot address each other's memory
//   DOUBLE_TAKEN               the index of one that another process has to itself
//   DOUBLE_CONCURRENT_MANAGED  0 as under WSL2
//   DOUBLE_RDMA                0 if they lack it, 2 if they report it and then refuse it
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#define _Alignas alignas
#include "abi.h"

#define DECLARE(name, ...) extern "C" int name(__VA_ARGS__);
REQUIRED_FUNCTIONS(DECLARE)
OPTIONAL_FUNCTIONS(DECLARE)

// Each part builds on those above it.
#include "contexts.h"
#include "memory.h"
#include "kernels.h"
#include "graphs.h"
#include "streams.h"

// A stand-in for the CUDA driver, which runs nothing and records what it is asked.

#include <stdint.h>
#include <string.h>

struct Record {
  uint64_t calls_that_wait_or_allocate, launches, context, stream, arguments[3];
};

static __thread struct Record record;
static __thread uint64_t current;
static uint64_t next_address = 1ull << 40;

struct Record recorded(void) { return record; }

int cuCtxGetCurrent(uint64_t *context) { *context = current; return 0; }
int cuCtxSetCurrent(uint64_t context) { current = context; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 9 : 0; return 0; }
int cuModuleLoadData(uint64_t *module, const void *image) { *module = 1; return 0; }

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  record.calls_that_wait_or_allocate++;
  *address = next_address += 1 << 20;
  return 0;
}

int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned lds, uint64_t stream, void **arguments, void **extra) {
  record.launches++;
  record.context = current;
  record.stream = stream;
  for (int index = 0; index < 3; index++) memcpy(&record.arguments[index], arguments[index], 8);
  return 0;
}

#define SLOW(name) int name(void) { record.calls_that_wait_or_allocate++; return 0; }
SLOW(cuInit) SLOW(cuGetErrorString) SLOW(cuDeviceGet) SLOW(cuDeviceGetName) SLOW(cuModuleUnload)
SLOW(cuModuleGetFunction) SLOW(cuFuncSetAttribute) SLOW(cuMemFree_v2) SLOW(cuMemsetD8_v2) SLOW(cuMemcpyHtoD_v2)
SLOW(cuMemcpyDtoH_v2) SLOW(cuCtxSynchronize)

// A caller's context is neither retained nor released, and the rest has no part in a launch.
#define REFUSED(name) int name(void) { return 1; }
REFUSED(cuDevicePrimaryCtxRetain) REFUSED(cuDevicePrimaryCtxRelease_v2) REFUSED(cuMemcpyDtoDAsync_v2)
REFUSED(cuEventCreate) REFUSED(cuEventDestroy_v2) REFUSED(cuEventRecord) REFUSED(cuEventSynchronize)
REFUSED(cuEventElapsedTime) REFUSED(cuOccupancyMaxActiveBlocksPerMultiprocessor) REFUSED(cuStreamCreate)
REFUSED(cuStreamDestroy_v2) REFUSED(cuDeviceCanAccessPeer) REFUSED(cuMemGetAllocationGranularity)
REFUSED(cuMemAddressReserve) REFUSED(cuMemAddressFree) REFUSED(cuMemCreate) REFUSED(cuMemRelease) REFUSED(cuMemMap)
REFUSED(cuMemUnmap) REFUSED(cuMemSetAccess)

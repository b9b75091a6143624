// A stand-in for the CUDA driver, or with -DHIP for the HIP runtime. It runs nothing, records what it is asked, and
// refuses what the real ones refuse. The macros below describe its GPUs, of which it has eight.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef CAPABILITY
#define CAPABILITY 90
#endif
#ifndef ARCHITECTURE
#define ARCHITECTURE "gfx942:sramecc+:xnack-"
#endif
#ifndef LDS_KIB
#define LDS_KIB EITHER(227, 64)
#endif
// Ten million times the major release of ROCm, and a hundred thousand times the minor.
#ifndef VERSION
#define VERSION 60300000
#endif
#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif
#ifndef FINE_GRAIN
#define FINE_GRAIN 1
#endif

#ifdef HIP
#define EITHER(cuda, hip) hip
#else
#define EITHER(cuda, hip) cuda
#endif

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, ALREADY_ENABLED = 704 };
enum { PINNED = 1, UNCACHED = 0x40000000, GPUS = 8 };

struct Record {
  uint64_t calls_that_wait_or_allocate, launches, context, stream, arguments[3];
};

// What a group has asked of one GPU.
struct Gpu {
  uint64_t launches, pes, coherent_allocations, coarse_allocations, reaches_first;
};

static __thread struct Record record;
static __thread uint64_t current;
static __thread int last_error;
static struct Gpu gpus[GPUS];
static uint64_t next_address = 1ull << 40;
static int64_t holdings;

struct Record recorded(void) { return record; }
struct Gpu asked_of(int device) { return gpus[device]; }
// Allocations, mappings and reserved ranges that have not been given back.
int64_t held(void) { return holdings; }

// The primary context of a device is its number plus one.
static struct Gpu *current_gpu(void) { return &gpus[(current - 1) % GPUS]; }

static int slow(void) { record.calls_that_wait_or_allocate++; return 0; }
static int take(uint64_t *address) { *address = next_address += 1ull << 32; holdings++; return slow(); }
static int give_back(void) { holdings--; return slow(); }

int EITHER(cuInit, hipInit)(unsigned flags) { return INIT_STATUS; }
int EITHER(cuDeviceGet, hipDeviceGet)(int *device, int ordinal) { *device = ordinal; return 0; }
int EITHER(cuDeviceGetCount, hipGetDeviceCount)(int *count) { *count = GPUS; return 0; }
int EITHER(cuDeviceGetName, hipDeviceGetName)(char *name, int length, int device) {
  strcpy(name, "Stand-in");
#ifdef NUMBERED
  sprintf(name, "Stand-in %d", device);
#endif
  return 0;
}
int EITHER(cuDeviceCanAccessPeer, hipDeviceCanAccessPeer)(int *can, int device, int peer) { *can = device != peer; return 0; }
int EITHER(cuCtxGetCurrent, hipCtxGetCurrent)(uint64_t *context) { *context = current; return 0; }
int EITHER(cuCtxSetCurrent, hipCtxSetCurrent)(uint64_t context) { current = context; return 0; }
int EITHER(cuCtxGetDevice, hipCtxGetDevice)(int *device) { *device = 0; return 0; }

int EITHER(cuDevicePrimaryCtxRetain, hipDevicePrimaryCtxRetain)(uint64_t *context, int device) {
  *context = device + 1;
  return 0;
}

int EITHER(cuDeviceGetAttribute, hipDeviceGetAttribute)(int *value, int which, int device) {
  switch (which) {
    case EITHER(16, 63): *value = 100; return 0;
    case EITHER(97, 74): *value = LDS_KIB * 1024; return 0;
#ifdef HIP
    case 10016: *value = FINE_GRAIN; return 0;
#else
    case 75: *value = CAPABILITY / 10; return 0;
    case 76: *value = CAPABILITY % 10; return 0;
#endif
    default: return INVALID_VALUE;
  }
}

// HIP reads from a module's image until the module is unloaded. CUDA takes a copy.
static struct Module { const char *image; char start[32]; } modules[256];
static unsigned modules_loaded;

static int use(const struct Module *module) {
  return EITHER(0, strncmp(module->image, module->start, sizeof module->start)) ? INVALID_IMAGE : slow();
}

int EITHER(cuModuleLoadData, hipModuleLoadData)(struct Module **module, const char *image) {
  *module = &modules[modules_loaded++ % 256];
  (*module)->image = image;
  strncpy((*module)->start, image, sizeof (*module)->start);
  return 0;
}

int EITHER(cuModuleGetFunction, hipModuleGetFunction)(void **function, struct Module *module) { return use(module); }
int EITHER(cuModuleUnload, hipModuleUnload)(struct Module *module) { return use(module); }

int EITHER(cuOccupancyMaxActiveBlocksPerMultiprocessor, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor)(int *count) {
  *count = 1;
  return 0;
}

int EITHER(cuLaunchKernel, hipModuleLaunchKernel)(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                                  unsigned by, unsigned bz, unsigned lds, uint64_t stream,
                                                  void **arguments, void **extra) {
  record.launches++;
  record.context = current;
  record.stream = stream;
  current_gpu()->launches++;
  current_gpu()->pes += gz;
#ifdef ARGUMENTS
  for (int index = 0; index < ARGUMENTS; index++) memcpy(&record.arguments[index], arguments[index], 8);
#endif
  return lds > LDS_KIB * 1024 ? INVALID_VALUE : 0;
}

int EITHER(cuMemAlloc_v2, hipMalloc)(uint64_t *address, size_t bytes) {
  current_gpu()->coarse_allocations++;
  return take(address);
}

int EITHER(cuMemGetAllocationGranularity, hipMemGetAllocationGranularity)(size_t *bytes) { *bytes = 1 << 21; return 0; }

int EITHER(cuMemAddressReserve, hipMemAddressReserve)(uint64_t *address) {
  return EITHER(0, VERSION < 60100000) ? OUT_OF_MEMORY : take(address);
}

// The properties begin with the type, the handle types, the kind of location and the device.
int EITHER(cuMemCreate, hipMemCreate)(uint64_t *handle, size_t bytes, const int *properties) {
  if (properties[0] != PINNED && !EITHER(0, properties[0] == UNCACHED && VERSION >= 70000000)) return INVALID_VALUE;
  if (EITHER(1, properties[0] == UNCACHED && VERSION >= 71400000)) gpus[properties[3]].coherent_allocations++;
  else gpus[properties[3]].coarse_allocations++;
  return take(handle);
}

int EITHER(cuMemSetAccess, hipMemSetAccess)(uint64_t address, size_t bytes, const int (*access)[3], size_t count) {
  while (count--) gpus[access[count][1]].reaches_first = 1;
  return 0;
}

int EITHER(cuMemMap, hipMemMap)(void) { holdings++; return 0; }
int EITHER(cuMemUnmap, hipMemUnmap)(void) { return give_back(); }
int EITHER(cuMemRelease, hipMemRelease)(void) { return give_back(); }
int EITHER(cuMemAddressFree, hipMemAddressFree)(void) { return give_back(); }
int EITHER(cuMemFree_v2, hipFree)(void) { return give_back(); }
int EITHER(cuMemHostAlloc, hipHostMalloc)(void **memory, size_t bytes) { *memory = malloc(bytes); holdings++; return slow(); }
int EITHER(cuMemFreeHost, hipHostFree)(void *memory) { free(memory); return give_back(); }

#ifndef HIP
int cuFuncSetAttribute(void *function, int which, int bytes) { return bytes > LDS_KIB * 1024 ? INVALID_VALUE : slow(); }
#elif VERSION >= 60000000
int hipGetDevicePropertiesR0600(char *properties, int device) { strcpy(properties + 1160, ARCHITECTURE); return 0; }
int hipRuntimeGetVersion(int *version) { *version = VERSION; return 0; }
int hipGetLastError(void) { int error = last_error; last_error = 0; return error; }

int hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  if (peer == 0 && current_gpu()->reaches_first) return last_error = ALREADY_ENABLED;
  current_gpu()->reaches_first |= peer == 0;
  return 0;
}

// The flags 1 and 3 are fine-grained and uncached.
int hipExtMallocWithFlags(uint64_t *address, size_t bytes, unsigned flags) {
  ++*(FINE_GRAIN && flags & 1 ? &current_gpu()->coherent_allocations : &current_gpu()->coarse_allocations);
  current_gpu()->reaches_first |= current_gpu() == gpus;
  return take(address);
}
#endif

#define SLOW(cuda, hip) int EITHER(cuda, hip)(void) { return slow(); }
SLOW(cuGetErrorString, hipDrvGetErrorString) SLOW(cuDevicePrimaryCtxRelease_v2, hipDevicePrimaryCtxRelease)
SLOW(cuMemsetD8_v2, hipMemsetD8) SLOW(cuMemcpyHtoD_v2, hipMemcpyHtoD) SLOW(cuMemcpyDtoH_v2, hipMemcpyDtoH)
SLOW(cuCtxSynchronize, hipDeviceSynchronize) SLOW(cuStreamCreate, hipStreamCreateWithFlags)
SLOW(cuStreamDestroy_v2, hipStreamDestroy) SLOW(cuStreamSynchronize, hipStreamSynchronize) SLOW(cuStreamQuery, hipStreamQuery)
SLOW(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync) SLOW(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync)

// Only timing needs these.
#define REFUSED(cuda, hip) int EITHER(cuda, hip)(void) { return INVALID_VALUE; }
REFUSED(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync) REFUSED(cuEventCreate, hipEventCreateWithFlags)
REFUSED(cuEventDestroy_v2, hipEventDestroy) REFUSED(cuEventRecord, hipEventRecord)
REFUSED(cuEventSynchronize, hipEventSynchronize) REFUSED(cuEventElapsedTime, hipEventElapsedTime)
REFUSED(cuStreamBeginCapture_v2, hipStreamBeginCapture) REFUSED(cuStreamEndCapture, hipStreamEndCapture)
REFUSED(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags) REFUSED(cuGraphLaunch, hipGraphLaunch)
REFUSED(cuGraphDestroy, hipGraphDestroy) REFUSED(cuGraphExecDestroy, hipGraphExecDestroy)

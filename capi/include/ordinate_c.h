/* Ordinate's compiler and launcher. cbindgen writes this file from capi/src, and docs/c.md explains it. */

#ifndef ORDINATE_C_H
#define ORDINATE_C_H

#include <stddef.h>
#include <stdint.h>

// What a call came to. After any but the first, `ordinate_last_error` has the cause.
typedef enum OrdinateStatus {
  // It did what was asked.
  ORDINATE_STATUS_OK = 0,
  // An argument or a file is missing, malformed or does not suit the program.
  ORDINATE_STATUS_BAD_ARGUMENT = 1,
  // The program's text is not valid, or does not suit the target.
  ORDINATE_STATUS_INVALID_PROGRAM = 2,
  // The prover found a counterexample.
  ORDINATE_STATUS_REFUTED = 3,
  // There is no such device here.
  ORDINATE_STATUS_NO_DEVICE = 4,
  // The device failed while it worked.
  ORDINATE_STATUS_FAULT = 5,
  // Ordinate or LLVM failed. The library can still be used.
  ORDINATE_STATUS_INTERNAL = 6,
} OrdinateStatus;

// A GPU or the emulator.
typedef struct OrdinateDevice OrdinateDevice;

// A compiled program: its module, its manifest and its constants.
typedef struct OrdinateExecutable OrdinateExecutable;

// An executable that is ready on a device, at some run-time sizes. It is for one thread at a time.
typedef struct OrdinateSession OrdinateSession;

// The value of a run-time size.
typedef struct OrdinateSize {
  // As in the program.
  const char *name;
  // Within its declared range.
  int64_t value;
} OrdinateSize;

// Where a buffer lies.
typedef struct OrdinateBuffer {
  // As in the program.
  const char *name;
  // Device memory of the buffer's size, aligned to 16 bytes unless the program says `align`.
  void *address;
} OrdinateBuffer;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Verifies, proves and compiles a program's text for a target, such as "gfx942" or what `ordinate_device_target` gives.
enum OrdinateStatus ordinate_compile(const char *program,
                                     const char *target,
                                     struct OrdinateExecutable **result);

// Reads a folder with a manifest, as `ordinate compile` or `ordinate_executable_save` writes it.
enum OrdinateStatus ordinate_executable_load(const char *path, struct OrdinateExecutable **result);

// Writes such a folder. It replaces only files that were saved there before.
enum OrdinateStatus ordinate_executable_save(const struct OrdinateExecutable *executable,
                                             const char *path);

// The manifest's JSON, which lives as long as the executable. It is null for a null executable.
const char *ordinate_executable_manifest(const struct OrdinateExecutable *executable);

// Frees an executable, or does nothing for null. Its sessions live on.
void ordinate_executable_free(struct OrdinateExecutable *executable);

// Opens a device of the kind "cuda", "hip" or "emulator". A GPU is used in its primary context, as by the CUDA runtime and by HIP.
enum OrdinateStatus ordinate_device_open(const char *kind,
                                         uint32_t number,
                                         struct OrdinateDevice **result);

// The target that suits a device best, which lives as long as that does. It is null for a null device.
const char *ordinate_device_target(const struct OrdinateDevice *device);

// Frees a device's handle, or does nothing for null. Its sessions live on.
void ordinate_device_free(struct OrdinateDevice *device);

// Loads an executable, and allocates those of its buffers that are not among `buffers`. A list may be null if its count is 0.
enum OrdinateStatus ordinate_session_create(const struct OrdinateDevice *device,
                                            const struct OrdinateExecutable *executable,
                                            const struct OrdinateSize *sizes,
                                            size_t size_count,
                                            const struct OrdinateBuffer *buffers,
                                            size_t buffer_count,
                                            struct OrdinateSession **result);

// Moves some buffers to other memory of the caller's, for later launches. It does not wait.
enum OrdinateStatus ordinate_session_bind(struct OrdinateSession *session,
                                          const struct OrdinateBuffer *buffers,
                                          size_t count);

// Gives where a buffer lies, as for another session to use.
enum OrdinateStatus ordinate_session_address(const struct OrdinateSession *session,
                                             const char *name,
                                             void **result);

// Fills a whole buffer from the host, and waits for that. For a `scalar`, it sets what later launches pass, and does not wait.
enum OrdinateStatus ordinate_session_write(const struct OrdinateSession *session,
                                           const char *name,
                                           const void *contents,
                                           size_t bytes);

// Waits for every launch so far, and copies a whole buffer to the host.
enum OrdinateStatus ordinate_session_read(const struct OrdinateSession *session,
                                          const char *name,
                                          void *contents,
                                          size_t bytes);

// Starts the program on a `cudaStream_t` or a `hipStream_t`, which may be capturing a graph. Null is the default stream, and the emulator's only one.
enum OrdinateStatus ordinate_session_launch(const struct OrdinateSession *session,
                                            void *stream);

// Waits for the device and frees a session, or does nothing for null.
void ordinate_session_free(struct OrdinateSession *session);

// The cause of this thread's latest failure, in UTF-8. It stays valid until this thread's next failure, and is never null.
const char *ordinate_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ORDINATE_C_H */

/* Ordinate's collectives, for HIP and OpenCL C 2.0. Written by `ordinate header`. */
#ifndef ORDINATE_H
#define ORDINATE_H

@CONSTANTS@

#ifdef __HIP__
#define ORDINATE_DEVICE __attribute__((device))
#else
#define ORDINATE_DEVICE
#endif

#ifdef __OPENCL_C_VERSION__
/* There, `long long` has 128 bits. */
typedef long ordinate_longlong;
typedef unsigned long ordinate_ulonglong;
#else
typedef long long ordinate_longlong;
typedef unsigned long long ordinate_ulonglong;
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  long heap_stride; /* bytes from one PE's heap to the next's: a multiple of 16. Under MPI, only the caller's is there. */
  int pe;           /* the caller's */
  int pes;
} ordinate_ctx;

/* One wave or workgroup of each member uses a team at a time. Both pointers are into the caller's own heap. */
typedef struct {
  int start, stride, size;
  int is_active_set; /* if so, a broadcast does not write the root's dest */
  void *sync;        /* ORDINATE_SYNC_BYTES of zeros, and zeros again once every member has returned */
  void *work;        /* ORDINATE_WORK_BYTES; only reductions need it */
} ordinate_team;

/* The caller's copy of what lies at `on_pe_0` in the heap of PE 0. */
static inline ORDINATE_DEVICE void *ordinate_local(const ordinate_ctx *ctx, const void *on_pe_0) {
  return (char *)on_pe_0 + ctx->pe * ctx->heap_stride;
}

static inline ORDINATE_DEVICE ordinate_team ordinate_team_world(const ordinate_ctx *ctx, void *sync, void *work) {
  ordinate_team team = {0, 1, ctx->pes, 0, sync, work};
  return team;
}

/* The members of `parent` at the ranks start + i * stride. If it lacks one, the team is invalid. */
static inline ORDINATE_DEVICE ordinate_team ordinate_team_split_strided(const ordinate_team *parent, int start, int stride,
                                                                        int size, void *sync, void *work) {
  ordinate_team team = {0, 1, 0, 0, sync, work};
  if (start >= 0 && stride > 0 && size > 0 && start + (long)stride * (size - 1) < parent->size) {
    team.start = parent->start + start * parent->stride;
    team.stride = size > 1 ? stride * parent->stride : 1;
    team.size = size;
  }
  return team;
}

static inline ORDINATE_DEVICE ordinate_team ordinate_active_set(int start, int log_stride, int size, void *sync, void *work) {
  ordinate_team team = {start, log_stride >= 0 && log_stride < 31 ? 1 << log_stride : 0, size, 1, sync, work};
  return team;
}

/* Every workitem of the wave or the workgroup makes the call, with the same arguments. `dest` and `source` are in the
   caller's heap, at the same offsets on every member. `root` is a rank. */
@FUNCTIONS@

#ifdef __cplusplus
}
#endif
#endif

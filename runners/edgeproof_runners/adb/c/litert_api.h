/* The part of LiteRT's C API that the runner uses, as it has stood since 2.1.6.
 * It is declared here and loaded at run time, so that building takes nothing but a compiler. */
#ifndef EDGEPROOF_LITERT_API_H
#define EDGEPROOF_LITERT_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void *Handle;

enum { CPU = 1, GPU = 2, NPU = 4 };
enum { FP16 = 1, FP32 = 2, FP16_WITH_FP32_SUMS = 3 };
enum { WAIT_DEFAULT = 0, WAIT_PASSIVE = 1 };
enum { LOCK_READ = 0, LOCK_WRITE = 1 };
enum { DISPATCH_LIBRARY_DIR = 1, RUNTIME_LIBRARY_DIR = 22, STRING_VALUE = 8 };
enum { HOST_MEMORY = 1, MAX_RANK = 8 };

typedef struct {
  int tag;
  _Alignas(8) int type;
  _Alignas(8) const char *value;
} EnvironmentOption;

typedef struct {
  unsigned rank : 7;
  unsigned has_strides : 1;
  int32_t dimensions[MAX_RANK];
  uint32_t strides[MAX_RANK];
} Layout;

typedef struct {
  int element;
  Layout layout;
} TensorType;

typedef struct {
  const char *tag;
  int kind;
  uint64_t start_us, elapsed_us;
  size_t memory[6];
  uint64_t metadata[2];
  int source;
} Event;

_Static_assert(sizeof(EnvironmentOption) == 24 && sizeof(TensorType) == 72, "LiteRT's ABI");

/* Bytes in one element, by LiteRtElementType; 0 for a type that the runner does not carry. */
static const size_t ELEMENT_SIZES[] = {0, 4, 4, 1, 8, 0, 1, 2, 8, 1, 2, 8, 0, 8, 0, 0, 4, 2};

/* Each name takes the prefix LiteRt. An int result is a status, and 0 is success. */
#define LITERT_FUNCTIONS(F)                                                             \
  F(int, CreateEnvironment, int, const EnvironmentOption *, Handle *)                   \
  F(void, EnvironmentHasGpuEnvironment, Handle, bool *)                                 \
  F(int, CreateModelFromFile, Handle, const char *, Handle *)                           \
  F(int, CreateOptions, Handle *)                                                       \
  F(int, SetOptionsHardwareAccelerators, Handle, int)                                   \
  F(int, CreateOpaqueOptions, const char *, void *, void (*)(void *), Handle *)         \
  F(int, AddOpaqueOptions, Handle, Handle)                                              \
  F(int, CreateCompiledModel, Handle, Handle, Handle, Handle *)                         \
  F(int, GetNumModelSignatures, Handle, size_t *)                                       \
  F(int, GetSignatureKey, Handle, const char **)                                        \
  F(int, GetModelSignature, Handle, size_t, Handle *)                                   \
  F(int, GetSignatureSubgraph, Handle, Handle *)                                        \
  F(int, GetNumSubgraphOps, Handle, size_t *)                                           \
  F(int, GetNumSignatureInputs, Handle, size_t *)                                       \
  F(int, GetNumSignatureOutputs, Handle, size_t *)                                      \
  F(int, GetSignatureInputName, Handle, size_t, const char **)                          \
  F(int, GetSignatureOutputName, Handle, size_t, const char **)                         \
  F(int, GetSignatureInputTensorByIndex, Handle, size_t, Handle *)                      \
  F(int, GetSignatureOutputTensorByIndex, Handle, size_t, Handle *)                     \
  F(int, GetCompiledModelInputBufferRequirements, Handle, size_t, size_t, Handle *)     \
  F(int, GetCompiledModelOutputBufferRequirements, Handle, size_t, size_t, Handle *)    \
  F(int, GetCompiledModelOutputTensorLayouts, Handle, size_t, size_t, Layout *, bool)   \
  F(int, GetRankedTensorType, Handle, TensorType *)                                     \
  F(int, CreateManagedTensorBuffer, Handle, int, const TensorType *, size_t, Handle *)  \
  F(int, CreateManagedTensorBufferFromRequirements, Handle, const TensorType *, Handle, \
    Handle *)                                                                           \
  F(int, LockTensorBuffer, Handle, void **, int)                                        \
  F(int, UnlockTensorBuffer, Handle)                                                    \
  F(int, RunCompiledModel, Handle, size_t, size_t, Handle *, size_t, Handle *)          \
  F(void, DestroyTensorBuffer, Handle)                                                  \
  F(void, DestroyCompiledModel, Handle)                                                 \
  F(void, DestroyOptions, Handle)                                                       \
  F(void, DestroyModel, Handle)                                                         \
  F(void, DestroyEnvironment, Handle)

/* These came with 2.4. Without them, the log says where the nodes went. */
#define METRICS_FUNCTIONS(F)                                                            \
  F(int, CompiledModelGetDelegationMetrics, Handle, Handle *)                           \
  F(int, GetDelegationMetricsTotalNodeCount, Handle, int *)                             \
  F(int, GetNumDelegationMetricsAccelerators, Handle, size_t *)                         \
  F(int, GetDelegationMetricsAccelerator, Handle, size_t, Handle *)                     \
  F(int, GetAcceleratorDelegationMetricsHardwareType, Handle, int *)                    \
  F(int, GetAcceleratorDelegationMetricsDelegatedNodeCount, Handle, int *)              \
  F(int, GetAcceleratorDelegationMetricsPartitionCount, Handle, int *)

#define PROFILER_FUNCTIONS(F)                         \
  F(int, CompiledModelGetProfiler, Handle, Handle *)  \
  F(int, StartProfiler, Handle)                       \
  F(int, StopProfiler, Handle)                        \
  F(int, GetNumProfilerEvents, Handle, int *)         \
  F(int, GetProfilerEvents, Handle, int, Event *)

#endif

/* Runs a .tflite file on a phone: timed runs on the first sample, then outputs for every one.
 *
 *   runner gpu|gpu+cpu|npu+cpu|cpu fp32|fp16|fp16+fp32 THREADS SAMPLES WARMUP RUNS TIMEOUT_S [CALL]
 *
 * With PROFILE set in its environment, it also gives the profiler's events for one more run.
 * CALL is a signature's name, or --tokens for what token_loop.c does. The default is the first one.
 * All files are in the working folder, with LiteRT's libraries:
 *   model.tflite
 *   inputs.bin    for each sample, each input's bytes, in the order of their names
 *   outputs.bin   for each sample, each output's bytes, in the order that result.json gives
 *   result.json   ports, shapes, placement, times and memory; whole only if the status is 0
 *
 * It gives up when its standard input ends, which is how it learns that the host has gone.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "litert_api.h"

enum { FAILED = 1, GPU_REFUSED_MODEL = 3 };

/* LiteRT needs a buffer for an output before the data has decided its size. */
static const size_t DYNAMIC_OUTPUT_BYTES = 256 << 20;

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
LITERT_FUNCTIONS(DECLARE)
METRICS_FUNCTIONS(DECLARE)
PROFILER_FUNCTIONS(DECLARE)

#define CALL(name, ...)                                                        \
  do {                                                                         \
    int status = name(__VA_ARGS__);                                            \
    if (status) fail(FAILED, "LiteRt%s failed with status %d", #name, status); \
  } while (0)

typedef struct {
  int accelerators, precision, threads, samples, warmup, runs, timeout_s;
  const char *signature;
  bool generates;
} Settings;

typedef struct {
  const char *name;
  TensorType type;
  bool dynamic;
  size_t size; /* In bytes. A dynamic output's changes with each run. */
  void *data;  /* The app's side of the tensor: it is copied to or from the buffer. */
} Port;

typedef struct {
  size_t count;
  Port *ports;
  Handle *buffers;
} Side;

typedef struct {
  Handle environment, model, options, compiled;
  size_t signature;
  Side inputs, outputs;
  Layout *output_layouts;
  double load_ms, compile_ms;
} Session;

__attribute__((noreturn, format(printf, 2, 3)))
static void fail(int status, const char *text, ...) {
  va_list arguments;
  va_start(arguments, text);
  fputs("ERROR: ", stderr);
  vfprintf(stderr, text, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  _exit(status); /* A GPU driver's exit handlers are not safe with a model half built. */
}

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) fail(FAILED, "out of memory");
  return memory;
}

static FILE *open_file(const char *name, const char *mode) {
  FILE *file = fopen(name, mode);
  if (!file) fail(FAILED, "%s: %s", name, strerror(errno));
  return file;
}

static void finish_writing(FILE *file, const char *name) {
  if (ferror(file) || fclose(file)) fail(FAILED, "cannot write %s: %s", name, strerror(errno));
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Set-up */

static int parse_count(const char *text) {
  char *end;
  long count = strtol(text, &end, 10);
  if (end == text || *end || count < 0 || count > INT32_MAX) fail(FAILED, "not a count: %s", text);
  return (int)count;
}

static Settings parse(int count, char **words) {
  const char *usage =
      "runner gpu|gpu+cpu|npu+cpu|cpu fp32|fp16|fp16+fp32 THREADS SAMPLES WARMUP RUNS TIMEOUT_S [CALL]";
  Settings settings = {0};
  if (count != 8 && count != 9) fail(FAILED, "usage: %s", usage);
  if (!strcmp(words[1], "gpu")) settings.accelerators = GPU;
  if (!strcmp(words[1], "cpu")) settings.accelerators = CPU;
  if (!strcmp(words[1], "gpu+cpu")) settings.accelerators = GPU | CPU;
  if (!strcmp(words[1], "npu+cpu")) settings.accelerators = NPU | CPU;
  if (!strcmp(words[2], "fp32")) settings.precision = FP32;
  if (!strcmp(words[2], "fp16")) settings.precision = FP16;
  if (!strcmp(words[2], "fp16+fp32")) settings.precision = FP16_WITH_FP32_SUMS;
  if (!settings.accelerators || !settings.precision) fail(FAILED, "usage: %s", usage);
  settings.threads = parse_count(words[3]);
  settings.samples = parse_count(words[4]);
  settings.warmup = parse_count(words[5]);
  settings.runs = parse_count(words[6]);
  settings.timeout_s = parse_count(words[7]);
  settings.generates = count == 9 && !strcmp(words[8], "--tokens");
  if (count == 9 && !settings.generates) settings.signature = words[8];
  return settings;
}

static void *watch_host(void *unused) {
  char byte;
  (void)unused;
  while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR) continue;
  fail(FAILED, "the host has gone");
}

/* Nothing may keep the phone busy for a job that is over, even a driver that hangs. */
static void end_with_host(int timeout_s) {
  pthread_t watcher;
  if (pthread_create(&watcher, NULL, watch_host, NULL)) fail(FAILED, "cannot start a thread");
  pthread_detach(watcher);
  alarm(timeout_s);
}

/* Runs sit in sibling folders. One from another host would skew the times. */
static void wait_for_other_runs(void) {
  int parent = open("..", O_RDONLY);
  if (parent < 0 || flock(parent, LOCK_EX)) fail(FAILED, "cannot lock: %s", strerror(errno));
}

static void load_litert(void) {
  /* Every app has this loaded, and on Android 12 the accelerator calls into it unasked. */
  dlopen("libandroid.so", RTLD_NOW | RTLD_GLOBAL);
  void *library = dlopen("./libLiteRt.so", RTLD_NOW | RTLD_GLOBAL);
  if (!library) fail(FAILED, "%s", dlerror());
#define RESOLVE(result, name, ...) name = dlsym(library, "LiteRt" #name);
#define REQUIRE(result, name, ...) \
  if (!name) fail(FAILED, "libLiteRt.so lacks LiteRt" #name ": the runner needs 2.1.6 or later");
  LITERT_FUNCTIONS(RESOLVE)
  METRICS_FUNCTIONS(RESOLVE)
  PROFILER_FUNCTIONS(RESOLVE)
  LITERT_FUNCTIONS(REQUIRE)
}

/* LiteRT drops the loader's reason, so it is asked again. */
__attribute__((noreturn)) static void fail_for_lack_of_gpu(void) {
  static const char *const kinds[] = {"Gpu", "ClGl", "OpenCl", "WebGpu", "Vulkan"};
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    char path[64];
    snprintf(path, sizeof path, "./libLiteRt%sAccelerator.so", kinds[i]);
    if (!access(path, F_OK) && !dlopen(path, RTLD_NOW))
      fail(FAILED, "LiteRT cannot use the GPU, as its accelerator did not load: %s", dlerror());
  }
  fail(FAILED, "LiteRT cannot use the GPU: its accelerator library or the driver did not load");
}

__attribute__((format(printf, 3, 4)))
static void add_options(Handle options, const char *group, const char *text, ...) {
  enum { LENGTH = 1024 };
  char *toml = allocate(LENGTH, 1);
  Handle opaque;
  va_list arguments;
  va_start(arguments, text);
  vsnprintf(toml, LENGTH, text, arguments);
  va_end(arguments);
  CALL(CreateOpaqueOptions, group, toml, free, &opaque);
  CALL(AddOpaqueOptions, options, opaque);
}

static const char *signature_key(Handle model, size_t index) {
  Handle signature;
  const char *key;
  CALL(GetModelSignature, model, index, &signature);
  CALL(GetSignatureKey, signature, &key);
  return key;
}

static size_t find_signature(Handle model, const char *key) {
  size_t count;
  CALL(GetNumModelSignatures, model, &count);
  for (size_t index = 0; index < count; index++)
    if (!strcmp(signature_key(model, index), key)) return index;
  fail(FAILED, "the model has no signature \"%s\"", key);
}

static bool is_profiled(void) { return getenv("PROFILE") && CompiledModelGetProfiler; }

static void compile(Session *s, const Settings *settings) {
  EnvironmentOption libraries[] = {{RUNTIME_LIBRARY_DIR, STRING_VALUE, "."},
                                   {DISPATCH_LIBRARY_DIR, STRING_VALUE, "."}};
  double start = now_ms();
  CALL(CreateEnvironment, settings->accelerators & NPU ? 2 : 1, libraries, &s->environment);
  CALL(CreateModelFromFile, s->environment, "model.tflite", &s->model);
  s->load_ms = now_ms() - start;

  CALL(CreateOptions, &s->options);
  CALL(SetOptionsHardwareAccelerators, s->options, settings->accelerators);
  /* WebGPU's readback soon gives up on a slow GPU, so there the run itself waits first. */
  int wait = access("libLiteRtWebGpuAccelerator.so", F_OK) ? WAIT_DEFAULT : WAIT_PASSIVE;
  add_options(s->options, "gpu_options", "precision = %d\nwait_type = %d\n", settings->precision,
              wait);
  add_options(s->options, "xnnpack", "num_threads = %d\n", settings->threads);
  const char *profiling = is_profiled() ? "true" : "false";
  if (settings->signature) {
    s->signature = find_signature(s->model, settings->signature);
    add_options(s->options, "runtime_options_string",
                "enable_profiling = %s\nselected_signature_keys = [\"%s\"]\n", profiling,
                settings->signature);
  } else if (is_profiled()) {
    add_options(s->options, "runtime_options_string", "enable_profiling = true\n");
  }
  start = now_ms();
  int status = CreateCompiledModel(s->environment, s->model, s->options, &s->compiled);
  s->compile_ms = now_ms() - start;

  /* Asked even after success: given the CPU as well, LiteRT does without a GPU in silence. */
  bool wants_gpu = settings->accelerators & GPU, has_gpu = false;
  EnvironmentHasGpuEnvironment(s->environment, &has_gpu);
  if (wants_gpu && !has_gpu) fail_for_lack_of_gpu();
  if (status)
    fail(wants_gpu ? GPU_REFUSED_MODEL : FAILED, "compiling failed with status %d", status);
}

static size_t size_of(const Port *port) {
  size_t element = port->type.element, known = sizeof ELEMENT_SIZES / sizeof *ELEMENT_SIZES;
  size_t size = element < known ? ELEMENT_SIZES[element] : 0;
  if (!size) fail(FAILED, "\"%s\" has the unsupported element type %zu", port->name, element);
  for (unsigned i = 0; i < port->type.layout.rank; i++) size *= port->type.layout.dimensions[i];
  return size;
}

static void open_port(Session *s, Handle signature, bool input, size_t index) {
  Side *side = input ? &s->inputs : &s->outputs;
  Port *port = &side->ports[index];
  Handle tensor, needs, *buffer = &side->buffers[index];
  if (input) {
    CALL(GetSignatureInputName, signature, index, &port->name);
    CALL(GetSignatureInputTensorByIndex, signature, index, &tensor);
    CALL(GetCompiledModelInputBufferRequirements, s->compiled, s->signature, index, &needs);
  } else {
    CALL(GetSignatureOutputName, signature, index, &port->name);
    CALL(GetSignatureOutputTensorByIndex, signature, index, &tensor);
    CALL(GetCompiledModelOutputBufferRequirements, s->compiled, s->signature, index, &needs);
  }
  CALL(GetRankedTensorType, tensor, &port->type);
  Layout *layout = &port->type.layout;
  for (unsigned i = 0; i < layout->rank; i++)
    if (layout->dimensions[i] < 1) {
      port->dynamic = true;
      layout->dimensions[i] = 1;
    }
  if (input && port->dynamic)
    fail(FAILED, "input \"%s\" is empty or has no fixed size", port->name);

  port->size = port->dynamic ? DYNAMIC_OUTPUT_BYTES : size_of(port);
  port->data = allocate(port->size, 1);
  if (port->dynamic)
    CALL(CreateManagedTensorBuffer, s->environment, HOST_MEMORY, &port->type, port->size, buffer);
  else
    CALL(CreateManagedTensorBufferFromRequirements, s->environment, &port->type, needs, buffer);
}

static void open_ports(Session *s) {
  Handle signature;
  CALL(GetModelSignature, s->model, s->signature, &signature);
  CALL(GetNumSignatureInputs, signature, &s->inputs.count);
  CALL(GetNumSignatureOutputs, signature, &s->outputs.count);
  s->output_layouts = allocate(s->outputs.count, sizeof(Layout));
  for (int input = 0; input < 2; input++) {
    Side *side = input ? &s->inputs : &s->outputs;
    side->ports = allocate(side->count, sizeof(Port));
    side->buffers = allocate(side->count, sizeof(Handle));
    for (size_t i = 0; i < side->count; i++) open_port(s, signature, input, i);
  }
}

static void close_side(Side *side) {
  for (size_t i = 0; i < side->count; i++) {
    if (side->buffers[i]) DestroyTensorBuffer(side->buffers[i]);
    free(side->ports[i].data);
  }
  free(side->ports);
  free(side->buffers);
}

static void close_ports(Session *s) {
  close_side(&s->inputs);
  close_side(&s->outputs);
  free(s->output_layouts);
}

static void close_session(Session *s) {
  close_ports(s);
  DestroyCompiledModel(s->compiled);
  DestroyOptions(s->options);
  DestroyModel(s->model);
  DestroyEnvironment(s->environment);
}

/* Running */

static void transfer(Side *side, size_t index, int mode) {
  Port *port = &side->ports[index];
  void *mapped;
  CALL(LockTensorBuffer, side->buffers[index], &mapped, mode);
  if (mode == LOCK_WRITE)
    memcpy(mapped, port->data, port->size);
  else
    memcpy(port->data, mapped, port->size);
  CALL(UnlockTensorBuffer, side->buffers[index]);
}

static void find_size(Session *s, size_t output) {
  Port *port = &s->outputs.ports[output];
  CALL(GetCompiledModelOutputTensorLayouts, s->compiled, s->signature, s->outputs.count,
       s->output_layouts, false);
  port->type.layout = s->output_layouts[output];
  port->size = size_of(port);
  if (port->size > DYNAMIC_OUTPUT_BYTES)
    fail(FAILED, "output \"%s\" grew past %zu bytes", port->name, DYNAMIC_OUTPUT_BYTES);
}

/* The clock stops after the readback, as RunCompiledModel returns before the GPU has finished. */
static double run_ms(Session *s) {
  Side *in = &s->inputs, *out = &s->outputs;
  double start = now_ms();
  for (size_t i = 0; i < in->count; i++) transfer(in, i, LOCK_WRITE);
  CALL(RunCompiledModel, s->compiled, s->signature, in->count, in->buffers, out->count,
       out->buffers);
  for (size_t i = 0; i < out->count; i++) {
    if (out->ports[i].dynamic) find_size(s, i);
    transfer(out, i, LOCK_READ);
  }
  return now_ms() - start;
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const Port *)a)->name, ((const Port *)b)->name);
}

static void read_sample(const Side *inputs, FILE *file) {
  Port *sorted = allocate(inputs->count, sizeof(Port));
  memcpy(sorted, inputs->ports, inputs->count * sizeof(Port));
  qsort(sorted, inputs->count, sizeof(Port), by_name);
  for (Port *port = sorted; port < sorted + inputs->count; port++)
    if (fread(port->data, 1, port->size, file) != port->size)
      fail(FAILED, "inputs.bin ends within \"%s\"", port->name);
  free(sorted);
}

/* The result */

static void print_text(FILE *result, const char *text) {
  fputc('"', result);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    fprintf(result, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  fputc('"', result);
}

static void print_ports(FILE *result, const Side *side) {
  fputc('[', result);
  for (size_t i = 0; i < side->count; i++) {
    const Port *port = &side->ports[i];
    fprintf(result, "%s{\"name\": ", i ? ", " : "");
    print_text(result, port->name);
    fprintf(result, ", \"type\": %d, \"shape\": [", port->type.element);
    for (unsigned axis = 0; axis < port->type.layout.rank; axis++)
      fprintf(result, "%s%d", axis ? ", " : "", port->type.layout.dimensions[axis]);
    fputs("]}", result);
  }
  fputc(']', result);
}

static void print_operator_count(FILE *result, const Session *s) {
  Handle signature, subgraph;
  size_t count;
  CALL(GetModelSignature, s->model, s->signature, &signature);
  CALL(GetSignatureSubgraph, signature, &subgraph);
  CALL(GetNumSubgraphOps, subgraph, &count);
  fprintf(result, "\"operators\": %zu,\n", count);
}

static void print_placement(FILE *result, Handle compiled) {
  Handle metrics, entry;
  size_t count;
  int total, hardware, nodes = 0, partitions = 0;
  CALL(CompiledModelGetDelegationMetrics, compiled, &metrics);
  CALL(GetDelegationMetricsTotalNodeCount, metrics, &total);
  CALL(GetNumDelegationMetricsAccelerators, metrics, &count);
  for (size_t i = 0; i < count; i++) {
    CALL(GetDelegationMetricsAccelerator, metrics, i, &entry);
    CALL(GetAcceleratorDelegationMetricsHardwareType, entry, &hardware);
    if (hardware != GPU && hardware != NPU) continue;
    CALL(GetAcceleratorDelegationMetricsDelegatedNodeCount, entry, &nodes);
    CALL(GetAcceleratorDelegationMetricsPartitionCount, entry, &partitions);
  }
  fprintf(result, "\"nodes\": %d, \"accelerated\": %d, \"partitions\": %d,\n", total, nodes,
          partitions);
}

static void run_samples(Session *s, const Settings *settings, FILE *inputs, FILE *result) {
  FILE *outputs = open_file("outputs.bin", "wb");
  fputs("\"outputs\": [", result);
  for (int sample = 0; sample < settings->samples; sample++) {
    read_sample(&s->inputs, inputs);
    run_ms(s);
    for (size_t i = 0; i < s->outputs.count; i++)
      fwrite(s->outputs.ports[i].data, 1, s->outputs.ports[i].size, outputs);
    fputs(sample ? ",\n" : "", result);
    print_ports(result, &s->outputs);
  }
  fputs("],\n", result);
  finish_writing(outputs, "outputs.bin");
}

static void print_times(FILE *result, const char *key, const double *times, int count) {
  fprintf(result, "\"%s\": [", key);
  for (int i = 0; i < count; i++) fprintf(result, "%s%.6f", i ? ", " : "", times[i]);
  fputs("],\n", result);
}

static void run_timed(Session *s, const Settings *settings, FILE *inputs, FILE *result) {
  double *times = allocate(settings->runs, sizeof(double));
  if (settings->runs) {
    read_sample(&s->inputs, inputs);
    rewind(inputs);
    for (int i = 0; i < settings->warmup; i++) run_ms(s);
    for (int i = 0; i < settings->runs; i++) times[i] = run_ms(s);
  }
  print_times(result, "times_ms", times, settings->runs);
  free(times);
}

/* Takes the sample that the timed runs left in place. */
static void run_profiled(Session *s, FILE *result) {
  Handle profiler;
  int count;
  CALL(CompiledModelGetProfiler, s->compiled, &profiler);
  CALL(StartProfiler, profiler);
  run_ms(s);
  CALL(StopProfiler, profiler);
  CALL(GetNumProfilerEvents, profiler, &count);
  Event *events = allocate(count, sizeof(Event));
  CALL(GetProfilerEvents, profiler, count, events);
  fputs("\"events\": [", result);
  for (int i = 0; i < count; i++) {
    fputs(i ? ", [" : "[", result);
    print_text(result, events[i].tag);
    fprintf(result, ", %d, %llu]", events[i].kind, (unsigned long long)events[i].elapsed_us);
  }
  fputs("],\n", result);
  free(events);
}

static void run_signature(Session *s, const Settings *settings, FILE *inputs, FILE *result) {
  open_ports(s);
  fputs("\"inputs\": ", result);
  print_ports(result, &s->inputs);
  fputs(",\n", result);
  run_timed(s, settings, inputs, result); /* First, before many samples heat the phone. */
  if (is_profiled()) run_profiled(s, result);
  run_samples(s, settings, inputs, result);
}

#include "token_loop.c"

int main(int count, char **words) {
  Settings settings = parse(count, words);
  Session session = {0};
  end_with_host(settings.timeout_s);
  wait_for_other_runs();
  load_litert();
  compile(&session, &settings);

  FILE *inputs = open_file("inputs.bin", "rb"), *result = open_file("result.json", "w");
  fputc('{', result);
  print_operator_count(result, &session);
  if (CompiledModelGetDelegationMetrics) print_placement(result, session.compiled);
  if (settings.generates)
    run_loop(&session, &settings, inputs, result);
  else
    run_signature(&session, &settings, inputs, result);
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  fprintf(result, "\"load_ms\": %.3f, \"compile_ms\": %.3f, \"peak_memory_kib\": %ld}\n",
          session.load_ms, session.compile_ms, usage.ru_maxrss);
  finish_writing(result, "result.json");
  fclose(inputs);
  close_session(&session);
  return 0;
}

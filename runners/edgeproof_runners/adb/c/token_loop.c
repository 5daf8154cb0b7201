/* Generating tokens with the cache left on the device, as ../../host/token_loop.py does on a host.
 * runner.c includes this file. ../../tokens.py says what the signatures take.
 *
 * inputs.bin holds int32 lists, each after its length. First come the most tokens of a reply, and
 * the stop tokens. Then each sample has its prompt, its reply, and the inputs of `encode` as bytes.
 */

enum { HIDDEN = -30000, TIMED_ROUNDS = 5, INT32_ELEMENT = 2, FLOAT32_ELEMENT = 1 };

typedef struct {
  int32_t count, *items;
} List;

typedef struct {
  Session session;
  int length;             /* The tokens that it takes; 0 for `encode`. */
  Handle **reads, **writes; /* For each port, where its buffer is kept. */
} Step;

typedef struct {
  size_t count;
  Step *steps, *encode, *decode;
  Port *logits;
  int context, most, in_place;
  List stops, prompt, reply;
} Loop;

static void read_exactly(void *data, size_t size, FILE *file) {
  if (fread(data, 1, size, file) != size) fail(FAILED, "inputs.bin ends too soon");
}

static void read_list(List *list, FILE *file) {
  read_exactly(&list->count, sizeof list->count, file);
  free(list->items);
  list->items = allocate(list->count, sizeof *list->items);
  read_exactly(list->items, list->count * sizeof *list->items, file);
}

static Port *find_port(const Side *side, const char *name) {
  for (size_t i = 0; i < side->count; i++)
    if (!strcmp(side->ports[i].name, name)) return &side->ports[i];
  return NULL;
}

static Port *need_port(const Side *side, const char *name) {
  Port *port = find_port(side, name);
  if (!port) fail(FAILED, "the model does not generate tokens: it lacks \"%s\"", name);
  return port;
}

static bool is_state(const Loop *loop, const char *name) {
  bool is_fed = !strcmp(name, "tokens") || !strcmp(name, "input_pos") || !strcmp(name, "mask");
  return !is_fed && find_port(&loop->decode->session.inputs, name);
}

static Handle *buffer_of(const Side *side, const char *name) {
  Port *port = find_port(side, name);
  return port ? &side->buffers[port - side->ports] : NULL;
}

/* State lies in the buffers of `decode`. A GPU kernel may not write what it reads, so there the
 * cache has two buffers in turn. */
static Handle **link_side(Loop *loop, Side *side, bool written) {
  Session *decode = &loop->decode->session;
  Handle **places = allocate(side->count, sizeof *places);
  for (size_t i = 0; i < side->count; i++) {
    const char *name = side->ports[i].name;
    Handle *spare = written && !loop->in_place ? buffer_of(&decode->outputs, name) : NULL;
    places[i] = &side->buffers[i];
    if (is_state(loop, name)) places[i] = spare ? spare : buffer_of(&decode->inputs, name);
    if (places[i] == &side->buffers[i]) continue;
    DestroyTensorBuffer(side->buffers[i]);
    side->buffers[i] = NULL;
  }
  return places;
}

static void open_loop(Loop *loop, const Session *compiled, bool in_place) {
  CALL(GetNumModelSignatures, compiled->model, &loop->count);
  loop->steps = allocate(loop->count, sizeof(Step));
  loop->in_place = in_place;
  for (Step *step = loop->steps; step < loop->steps + loop->count; step++) {
    Session *s = &step->session;
    *s = *compiled;
    s->signature = step - loop->steps;
    open_ports(s);
    const char *key = signature_key(s->model, s->signature);
    if (!strcmp(key, "decode")) loop->decode = step;
    if (!strcmp(key, "encode"))
      loop->encode = step;
    else
      step->length = need_port(&s->inputs, "tokens")->type.layout.dimensions[1];
  }
  if (!loop->decode) fail(FAILED, "the model has no signature \"decode\"");
  Session *decode = &loop->decode->session;
  loop->logits = need_port(&decode->outputs, "logits");
  loop->context = need_port(&decode->inputs, "mask")->type.layout.dimensions[3];
  for (size_t i = 0; i < decode->inputs.count; i++) transfer(&decode->inputs, i, LOCK_WRITE);
  for (Step *step = loop->steps; step < loop->steps + loop->count; step++) {
    step->reads = link_side(loop, &step->session.inputs, false);
    step->writes = link_side(loop, &step->session.outputs, true);
  }
}

static void close_loop(Loop *loop) {
  for (Step *step = loop->steps; step < loop->steps + loop->count; step++) {
    close_ports(&step->session);
    free(step->reads);
    free(step->writes);
  }
  free(loop->steps);
  free(loop->stops.items);
  free(loop->prompt.items);
  free(loop->reply.items);
}

static void call_step(Loop *loop, Step *step) {
  Session *s = &step->session, *decode = &loop->decode->session;
  Handle reads[s->inputs.count], writes[s->outputs.count];
  for (size_t i = 0; i < s->inputs.count; i++) {
    if (!is_state(loop, s->inputs.ports[i].name)) transfer(&s->inputs, i, LOCK_WRITE);
    reads[i] = *step->reads[i];
  }
  for (size_t i = 0; i < s->outputs.count; i++) writes[i] = *step->writes[i];
  CALL(RunCompiledModel, s->compiled, s->signature, s->inputs.count, reads, s->outputs.count,
       writes);
  for (size_t i = 0; step->length && !loop->in_place && i < decode->outputs.count; i++) {
    Handle *current = buffer_of(&decode->inputs, decode->outputs.ports[i].name);
    if (!current) continue;
    Handle written = decode->outputs.buffers[i];
    decode->outputs.buffers[i] = *current;
    *current = written;
  }
}

static void feed(Loop *loop, Step *step, const int32_t *given, int count, int position) {
  Side *inputs = &step->session.inputs;
  int32_t *tokens = need_port(inputs, "tokens")->data;
  int32_t *places = need_port(inputs, "input_pos")->data;
  float *mask = need_port(inputs, "mask")->data;
  for (int i = 0; i < step->length; i++) {
    tokens[i] = i < count ? given[i] : 0;
    places[i] = position + i;
    for (int key = 0; key < loop->context; key++) *mask++ = key <= places[i] ? 0 : HIDDEN;
  }
  call_step(loop, step);
}

/* Returns the token with the highest logit. */
static int32_t decode_token(Loop *loop, int32_t token, int position) {
  Side *outputs = &loop->decode->session.outputs;
  feed(loop, loop->decode, &token, 1, position);
  transfer(outputs, loop->logits - outputs->ports, LOCK_READ);
  const float *logits = loop->logits->data;
  int32_t best = 0;
  for (size_t i = 1; i < loop->logits->size / sizeof *logits; i++)
    if (logits[i] > logits[best]) best = i;
  return best;
}

/* All but the prompt's last token, whose position is returned. */
static int read_prompt(Loop *loop) {
  if (loop->encode) call_step(loop, loop->encode);
  int position = 0;
  for (int left; (left = loop->prompt.count - 1 - position);) {
    /* The shortest step that takes all that is left, or else the longest. An update that overhung
     * the cache would be moved back, over what is there. */
    Step *best = loop->decode;
    for (Step *step = loop->steps; step < loop->steps + loop->count; step++) {
      int length = step->length;
      bool is_better = best->length < left ? length > best->length
                                           : left <= length && length < best->length;
      if (is_better && position + length <= loop->context) best = step;
    }
    int count = best->length < left ? best->length : left;
    feed(loop, best, loop->prompt.items + position, count, position);
    position += count;
  }
  return position;
}

static void read_conversation(Loop *loop, FILE *file) {
  read_list(&loop->prompt, file);
  read_list(&loop->reply, file);
  if (!loop->prompt.count || !loop->reply.count || loop->reply.count > loop->most ||
      loop->prompt.count + loop->reply.count - 1 > loop->context)
    fail(FAILED, "a prompt and its reply do not fit the context of %d", loop->context);
  if (loop->encode) read_sample(&loop->encode->session.inputs, file);
}

static void read_header(Loop *loop, FILE *file) {
  rewind(file);
  read_exactly(&loop->most, sizeof loop->most, file);
  read_list(&loop->stops, file);
}

static bool is_stop(const Loop *loop, int32_t token) {
  for (int i = 0; i < loop->stops.count; i++)
    if (loop->stops.items[i] == token) return true;
  return false;
}

/* The logits given the source's reply so far, and then the model's own reply. */
static void converse(Loop *loop, FILE *outputs, FILE *result) {
  int start = read_prompt(loop), count = 0;
  const int32_t *reply = loop->reply.items;
  int32_t *own = allocate(loop->most, sizeof *own);
  for (int i = 0; i < loop->reply.count; i++) {
    int32_t best = decode_token(loop, i ? reply[i - 1] : loop->prompt.items[start], start + i);
    fwrite(loop->logits->data, 1, loop->logits->size, outputs);
    if (!count || own[count - 1] == reply[count - 1]) own[count++] = best;
  }
  /* Up to the first difference the cache holds the model's own reply, so it goes on there. */
  for (; count < loop->most && start + count < loop->context && !is_stop(loop, own[count - 1]);
       count++)
    own[count] = decode_token(loop, own[count - 1], start + count);
  fwrite(own, sizeof *own, count, outputs);
  free(own);
  fprintf(result,
          "[{\"name\": \"logits\", \"type\": %d, \"shape\": [%d, %zu]}, "
          "{\"name\": \"generated\", \"type\": %d, \"shape\": [%d]}]",
          FLOAT32_ELEMENT, loop->reply.count, loop->logits->size / sizeof(float), INT32_ELEMENT,
          count);
}

/* Reads the prompt and makes `count` more tokens, whatever they say. Returns the first's time. */
static double time_round(Loop *loop, int count, double *times) {
  double mark = now_ms(), first = 0;
  int start = read_prompt(loop), last = loop->context - 1;
  int32_t token = loop->prompt.items[start];
  for (int i = 0; i <= count; i++) {
    token = decode_token(loop, token, start + i < last ? start + i : last);
    double now = now_ms();
    if (!i) first = now - mark;
    if (i && times) times[i - 1] = now - mark;
    mark = now;
  }
  return first;
}

static void time_loop(Loop *loop, const Settings *settings, FILE *inputs, FILE *result) {
  int share = (settings->runs + TIMED_ROUNDS - 1) / TIMED_ROUNDS, rounds = share ? TIMED_ROUNDS : 0;
  double firsts[TIMED_ROUNDS], *times = allocate(share * rounds, sizeof *times);
  if (rounds) {
    read_header(loop, inputs);
    read_conversation(loop, inputs);
    time_round(loop, settings->warmup, NULL);
  }
  for (int i = 0; i < rounds; i++) firsts[i] = time_round(loop, share, times + i * share);
  print_times(result, "first_token_ms", firsts, rounds);
  print_times(result, "times_ms", times, settings->runs);
  free(times);
}

static void run_loop(const Session *compiled, const Settings *settings, FILE *inputs,
                     FILE *result) {
  Loop loop = {0};
  open_loop(&loop, compiled, !(settings->accelerators & GPU));
  time_loop(&loop, settings, inputs, result);
  FILE *outputs = open_file("outputs.bin", "wb");
  read_header(&loop, inputs);
  fputs("\"outputs\": [", result);
  for (int sample = 0; sample < settings->samples; sample++) {
    fputs(sample ? ",\n" : "", result);
    read_conversation(&loop, inputs);
    converse(&loop, outputs, result);
  }
  fputs("],\n", result);
  finish_writing(outputs, "outputs.bin");
  close_loop(&loop);
}

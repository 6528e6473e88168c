// Runs a grid one block at a time, with a fiber for each thread.
//
// A warp runs as far as it can before the next one starts, and warps and lanes take turns to go
// first or last, so a missing barrier gives a wrong answer. A divergent one is reported.
#undef _FORTIFY_SOURCE  // It forbids a jump to another stack.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>

struct Dimension {
  unsigned x;
};
using Kernel = void (*)(const long long *);

namespace {

constexpr int WARP = 32, MOST_THREADS = 1024, STACK = 1 << 19;
enum State { READY, SHUFFLING, WAITING, DONE };

struct Thread {
  jmp_buf resume;
  bool started;
  State state;
  void *site;
  unsigned value;
  int source;
};

Thread threads[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK];
Thread *current;
jmp_buf scheduler;
Kernel kernel;
const long long *arguments;

__attribute__((noinline)) void pause(State state, void *site) {
  current->state = state;
  current->site = site;
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void fiber() {
  for (;;) {
    kernel(arguments);
    pause(DONE, nullptr);
  }
}

}  // namespace

extern "C" {

Dimension threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads() { pause(WAITING, __builtin_return_address(0)); }

unsigned __shfl_sync(unsigned, unsigned value, int lane) {
  current->value = value;
  current->source = lane;
  pause(SHUFFLING, __builtin_return_address(0));
  return current->value;
}

__attribute__((noinline)) static void advance(int number) {
  current = &threads[threadIdx.x = number];
  if (_setjmp(scheduler)) return;
  if (current->started) _longjmp(current->resume, 1);
  current->started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks[number], .ss_size = STACK};
  makecontext(&context, fiber, 0);
  setcontext(&context);
}

static bool in_step(const Thread *first, int count) {
  return std::all_of(first, first + count, [&](const Thread &thread) {
    return thread.state == first->state && thread.site == first->site;
  });
}

// Up to the next barrier or the end.
static const char *run_warp(int first, int count, bool backwards) {
  Thread *lanes = threads + first;
  for (;;) {
    for (int k = 0; k < count; ++k) advance(first + (backwards ? count - 1 - k : k));
    if (!in_step(lanes, count)) return "the lanes of a warp diverge at a shuffle or barrier";
    if (lanes->state != SHUFFLING) return nullptr;
    unsigned values[WARP];
    for (int k = 0; k < count; ++k) {
      if (unsigned(lanes[k].source) >= unsigned(count)) return "a shuffle reads no lane";
      values[k] = lanes[lanes[k].source].value;
    }
    for (int k = 0; k < count; ++k) lanes[k].value = values[k];
  }
}

static const char *run_block(int count, bool backwards) {
  const int warps = (count + WARP - 1) / WARP;
  do {
    for (int k = 0; k < warps; ++k) {
      const int first = (backwards ? warps - 1 - k : k) * WARP;
      if (auto fault = run_warp(first, std::min(WARP, count - first), backwards)) return fault;
    }
    if (!in_step(threads, count)) return "the warps of a block diverge at a barrier";
  } while (threads->state != DONE);
  return nullptr;
}

// Null, or what went wrong.
const char *launch(Kernel function, int blocks, int count, const long long *words) {
  kernel = function, arguments = words, gridDim.x = blocks, blockDim.x = count;
  for (int block = blocks - 1; block >= 0; --block) {
    blockIdx.x = block;
    if (auto fault = run_block(count, block % 2 == 0)) {
      for (Thread &thread : threads) thread.started = false;
      return fault;
    }
  }
  return nullptr;
}
}

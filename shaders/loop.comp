// Steers a loop on the device. With an ADVANCE of 0 it starts the loop, and otherwise it counts that many passes as made.
// It then points the body's tables at the next pass's buffers, and empties the body's grids if there is no next pass.
// vulkan/script.cpp lays out the memory that it reads.

layout(buffer_reference, buffer_reference_align = 8) buffer Word { int64_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Count { int value; };

struct Move {
  Word address;
  int64_t stride, period, lead;
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Moves { Move each[]; };

struct Grid {
  Count groups;
  int64_t when_running;
};
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Grids { Grid each[]; };

// An address is 0 where the loop has no such thing.
layout(buffer_reference, buffer_reference_align = 8) buffer Loop {
  int64_t made, limit, steps;
  uint64_t count, go_on, passes, is_running;
  Moves moves;
  int64_t move_count;
  Grids grids;
  int64_t grid_count;
};

// lavapipe 26 makes a load that all threads share even in a branch that none takes, so there its address is never 0.
#if IS_SOFTWARE
#define READABLE(address) (address == unknown_zero() ? LOOP : address)
#else
#define READABLE(address) address
#endif

void main() {
  Loop loop = Loop(LOOP);
  const int64_t advance = int64_t(ADVANCE);
  const int64_t before = loop.made;
  int64_t limit = loop.limit;
  if (advance != 0 && before >= limit) return;
  const int64_t made = advance == 0 ? 0l : before + advance;
  if (advance == 0) {
    limit = loop.count == 0ul ? loop.steps : min(loop.steps, int64_t(Count(READABLE(loop.count)).value));
  }
  if (advance != 0 && loop.go_on != 0ul && !load_bool(READABLE(loop.go_on), Index(0))) limit = made;
  barrier();

  if (thread_index() == 0) {
    loop.made = made;
    loop.limit = limit;
    if (loop.passes != 0ul) Count(loop.passes).value = int(made);
    if (loop.is_running != 0ul && (advance == 0 || made >= limit)) Count(loop.is_running).value = made < limit ? 1 : 0;
  }
  for (int i = thread_index(); i < int(loop.move_count); i += THREADS) {
    Move move = loop.moves.each[i];
    const uint period = uint(move.period);
    const int64_t rows = int64_t(uint(made + move.lead) % period) - int64_t(uint(before + move.lead) % period);
    move.address.value += rows * move.stride;
  }
  if (advance != 0 && made < limit) return;
  for (int i = thread_index(); i < int(loop.grid_count); i += THREADS) {
    Grid grid = loop.grids.each[i];
    grid.groups.value = made < limit ? int(grid.when_running) : 0;
  }
}

// Sorts WAYS entries in a workgroup's shared memory, of which only the first SORTED matter. Its includer defines Entry,
// and is_before(one, other).

shared Entry entries[WAYS];

// Scrambled, so that threads reach different banks at any stride.
#define ENTRY(place) entries[(place) ^ (((place) >> 3) & 31)]

void put_in_order(inout Entry low, inout Entry high) {
  const bool swaps = is_before(high, low);
  const Entry least = swaps ? high : low;
  high = swaps ? low : high;
  low = least;
}

// Each stretch of `length` rises and then falls. Comparisons at halving distances sort it, and a thread does as many
// as it can among the HELD entries in its registers. Only the first `used` of each run of `size` are touched.
//
// Where it `merges`, the stretch is instead the starts of the run's two halves. Both rise, so one is read backwards.
void sort_partly(int size, int used, int length, bool merges) {
  if (length < 2) return;
  const int held = min(length, HELD);
  const int stride = length / held;
  const int hands = used / held;  // A hand is the entries that a thread holds at once.
  for (int hand = thread_index(); hand < WAYS / size * hands; hand += THREADS) {
    const int i = hand & (stride - 1);
    const int low = quotient(hand, hands) * size + (hand & (hands - stride)) * held + i;
    const int high = merges ? low + size / 2 + stride - 1 - 2 * i : low + length / 2;
    Entry firsts[HELD / 2], seconds[HELD / 2];
    UNROLLED(j, HELD / 2) {
      if (j >= held / 2) continue;
      firsts[j] = ENTRY(low + j * stride);
      seconds[j] = ENTRY(high + (merges ? held / 2 - 1 - j : j) * stride);
      put_in_order(firsts[j], seconds[j]);
    }
    [[unroll]] for (int distance = HELD / 4; distance > 0; distance /= 2) {
      UNROLLED(j, HELD / 2) {
        if ((j & distance) != 0 || j + distance >= held / 2) continue;
        put_in_order(firsts[j], firsts[j | distance]);
        put_in_order(seconds[j], seconds[j | distance]);
      }
    }
    UNROLLED(j, HELD / 2) {
      if (j >= held / 2) continue;
      ENTRY(low + j * stride) = firsts[j];
      ENTRY(high + j * stride) = seconds[j];
    }
  }
  barrier();
}

void merge_runs(int size) {
  if (size > WAYS) return;
  const int merged = min(size, 2 * SORTED);
  const int kept = min(size, SORTED);
  sort_partly(size, merged, merged, true);
  sort_partly(size, kept, merged / HELD, false);
  sort_partly(size, kept, merged / (HELD * HELD), false);
  sort_partly(size, kept, merged / (HELD * HELD * HELD), false);
}

#if WAYS > 4096 || WAYS > HELD * HELD * HELD * HELD
#error "too few steps for so many entries"
#endif

void sort_entries() {
  barrier();
#if IS_SOFTWARE
  [[dont_unroll]] for (int size = 2; size <= WAYS; size *= 2) merge_runs(size);
#else
  // A driver may not unroll a loop around a barrier, and would then work out each size as it runs.
  merge_runs(2), merge_runs(4), merge_runs(8), merge_runs(16), merge_runs(32), merge_runs(64);
  merge_runs(128), merge_runs(256), merge_runs(512), merge_runs(1024), merge_runs(2048), merge_runs(4096);
#endif
}

// Defines REDUCE, which gives each member of a team the COMBINE of all their Values, in a fixed order: by shuffles
// within a subgroup, then through PARTIALS, which is shared.

Value REDUCE(Value x) {
#if NEAR_MEMBERS > 1
  [[unroll]] for (uint step = 1; step < NEAR_MEMBERS; step *= 2) {
    const Value other = subgroupShuffleXor(x, step * MEMBER_STRIDE);
    x = COMBINE(x, other);
  }
#endif
#if NEAR_MEMBERS < MEMBERS
  PARTIALS[thread_index()] = x;
  barrier();
  const int leader = thread_index() - member * MEMBER_STRIDE;
  x = PARTIALS[leader];
  for (int i = NEAR_MEMBERS; i < MEMBERS; i += NEAR_MEMBERS) x = COMBINE(x, PARTIALS[leader + i * MEMBER_STRIDE]);
  barrier();
#endif
  return x;
}

#undef Value
#undef REDUCE
#undef COMBINE
#undef PARTIALS

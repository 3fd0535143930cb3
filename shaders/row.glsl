// Runs a body with reductions over each of ROWS rows of LENGTH elements. A team of MEMBERS threads shares a row, in
// chunks where each member takes ITEMS runs of LANES neighbours. A row of one chunk stays in registers between
// reductions; a longer one is read again for each.
//
// Members are MEMBER_STRIDE threads apart: 1 where a row is contiguous, and TEAMS where neighbouring rows are.

#define TEAMS (THREADS / MEMBERS)
#define CHUNK (MEMBERS * ITEMS * LANES)
#define EACH_CHUNK for (chunk = 0; chunk < CEIL_DIV(LENGTH, CHUNK); ++chunk)

int member;
Index row;  // A team past the end repeats the last row, so that it reaches every barrier.
bool has_row;
Index chunk;

struct Position {
  Index element;
  bool is_term;  // For a team past the end too, since an index that is made from its totals may be checked.
  bool inside;
};

Position position_of(int item) {
  const Index element = chunk * CHUNK + (item * MEMBERS + member) * LANES;
  if (LENGTH % CHUNK == 0 || (LENGTH < CHUNK && (item + 1) * MEMBERS * LANES <= LENGTH)) {
    return Position(element, true, has_row);
  }
  return Position(min(element, LENGTH - LANES), element < LENGTH, has_row && element < LENGTH);
}

// How many members of a team lie in one subgroup.
#if MEMBER_STRIDE >= SUBGROUP_SIZE
#define NEAR_MEMBERS 1
#elif MEMBERS * MEMBER_STRIDE > SUBGROUP_SIZE
#define NEAR_MEMBERS (SUBGROUP_SIZE / MEMBER_STRIDE)
#else
#define NEAR_MEMBERS MEMBERS
#endif

#pragma gradc reductions

// For the rows of the workgroup with this index.
void run_rows(Index group) {
  member = modulo(quotient(thread_index(), MEMBER_STRIDE), MEMBERS);
  const int team = MEMBER_STRIDE == 1 ? quotient(thread_index(), MEMBERS) : modulo(thread_index(), TEAMS);
  row = group * TEAMS + team;
  has_row = ROWS % TEAMS == 0 || row < ROWS;
  if (ROWS % TEAMS != 0) row = min(row, ROWS - 1);
  chunk = 0;
#pragma gradc body
}

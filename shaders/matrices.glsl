// The matrices of a subgroup, whose sides are 8 or 16. Shared memory holds their elements in 16-byte units, where a line
// of an odd number of units lets eight lines be read at once.

#define MatrixA coopmat<Narrow, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_DEPTH, gl_MatrixUseA>
#define MatrixB coopmat<Narrow, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_COLUMNS, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_COLUMNS, gl_MatrixUseAccumulator>
#define NarrowSums coopmat<Narrow, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_COLUMNS, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// Intel's compiler would lift the address of each element of each matrix out of a loop, and then spill them. So where
// subgroups are narrow, a pitch seems to change with the loop's `turn`.
#if SUBGROUP_SIZE < 32
#define IN_TURN(turn, pitch) ((pitch) + (turn) * int(unknown_zero()))
#else
#define IN_TURN(turn, pitch) (pitch)
#endif

// Orders a subgroup's use of its own part of shared memory.
void subgroup_barrier() {
#if IS_SOFTWARE
  // A subgroup is one vector there, and lavapipe goes wrong unless all of them meet the same control barriers.
  memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#else
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#endif
}

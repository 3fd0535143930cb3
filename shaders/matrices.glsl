// The 16 x 16 matrices of a subgroup. Shared memory holds their elements in 16-byte units, where a line of an odd
// number of units lets eight lines be read at once.

#define MatrixA coopmat<Narrow, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define MatrixB coopmat<Narrow, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define NarrowSums coopmat<Narrow, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// Orders a subgroup's use of its own part of shared memory.
void subgroup_barrier() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

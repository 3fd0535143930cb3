// A row kernel. A product's prologue uses the same code.
#include "row.glsl"

void main() { run_rows(group_index()); }

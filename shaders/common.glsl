// What every kernel shares. The generator defines THREADS, ARGUMENTS, and SUBGROUP_SIZE (1 where subgroups are not
// used), and makes Index a 32- or 64-bit integer. For matrix units it defines Narrow, the type of their operands.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_spirv_intrinsics : require
#if SUBGROUP_SIZE > 1
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#endif
#if ROUNDS_TO_F16 || defined(Narrow)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#ifdef Narrow
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#if USES_BF16
#extension GL_EXT_bfloat16 : require
#endif
#if CONVERTS_MATRICES
#extension GL_NV_cooperative_matrix2 : require
#endif
#endif

// SignedZeroInfNanPreserve. Without it a driver may assume that no value is infinite or NaN.
#if PRESERVES_F32
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
#endif

// RoundingModeRTE and DenormPreserve.
#if ROUNDS_TO_F16
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16);
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4464], 4459, 16);
#endif

layout(local_size_x = THREADS) in;

// Buffers are passed by address: in push constants, or through a table where they do not fit.
#if ARGUMENTS_IN_TABLE
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Table { uint64_t addresses[ARGUMENTS]; };
layout(push_constant) uniform Arguments {
  int64_t first_group;
  Table table;
};
#define BUFFER(n) table.addresses[n]
#else
layout(push_constant) uniform Arguments {
  int64_t first_group;
  uint64_t addresses[ARGUMENTS];
};
#define BUFFER(n) addresses[n]
#endif

#define UNROLLED(i, count) [[unroll]] for (int i = 0; i < (count); ++i)
// For a loop that needs no constant index. A software driver takes seconds to compile what a GPU wants unrolled.
#if IS_SOFTWARE
#define UNROLLED_ON_GPU(i, count) [[dont_unroll]] for (int i = 0; i < (count); ++i)
#else
#define UNROLLED_ON_GPU UNROLLED
#endif
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

// A long grid is dispatched in several pieces.
Index group_index() { return Index(first_group) + Index(gl_WorkGroupID.x); }

// The threads of a subgroup have consecutive indices.
int thread_index() {
#if SUBGROUP_SIZE > 1
  return int(gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID);
#else
  return int(gl_LocalInvocationIndex);
#endif
}

// A condition that is the same throughout a subgroup. A driver that cannot see this makes each shuffle under it slow.
bool is_agreed(bool condition) {
#if SUBGROUP_SIZE > 1
  return subgroupAny(condition);
#else
  return condition;
#endif
}

// Of indices that are not negative. Unsigned division by a constant is the cheaper kind.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int modulo(int a, int b) { return int(uint(a) % uint(b)); }
int64_t quotient(int64_t a, int64_t b) { return int64_t(uint64_t(a) / uint64_t(b)); }
int64_t modulo(int64_t a, int64_t b) { return int64_t(uint64_t(a) % uint64_t(b)); }

// Whether 0 <= index < limit.
bool is_below(int index, int limit) { return uint(index) < uint(limit); }
bool is_below(int64_t index, int64_t limit) { return uint64_t(index) < uint64_t(limit); }

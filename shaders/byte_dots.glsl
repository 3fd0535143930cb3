// sum + the dot product of the four unsigned bytes of one word with the four signed bytes of another.

#if HAS_BYTE_DOTS
// OpSUDot, whose last operand says that the vectors are packed.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4452)
int signed_by_unsigned(int a, int b, spirv_literal int format);

int add_dot(int unsigned_bytes, int signed_bytes, int sum) {
  return sum + signed_by_unsigned(signed_bytes, unsigned_bytes, 0);
}
#else
int add_dot(int unsigned_bytes, int signed_bytes, int sum) {
  UNROLLED(i, 4) sum += ((unsigned_bytes >> 8 * i) & 0xff) * ((signed_bytes << 24 - 8 * i) >> 24);
  return sum;
}
#endif

int add_swapped_dot(int signed_bytes, int unsigned_bytes, int sum) { return add_dot(unsigned_bytes, signed_bytes, sum); }

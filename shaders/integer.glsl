// The scalar functions on `integer`, which is int or int64_t.

integer maximum(integer a, integer b) { return max(a, b); }
integer minimum(integer a, integer b) { return min(a, b); }
integer sign_of(integer x) { return integer(x > 0) - integer(x < 0); }

// Division by 0 is undefined, and the lowest integer over -1 may trap.
integer divide(integer a, integer b) {
  const integer ratio = a / (b == 0 || b == -1 ? integer(1) : b);
  return b == 0 ? integer(0) : b == -1 ? -a : ratio;
}

integer remainder(integer a, integer b) { return b == 0 ? integer(0) : a - divide(a, b) * b; }

integer power(integer base, integer exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? ((exponent & 1) == 0 ? integer(1) : base) : integer(0);
  integer result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

#undef integer

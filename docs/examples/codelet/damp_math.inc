// The formula, once for SIMD lanes and CUDA threads. Each back end gives `op` its own meaning.
template <class D, class V>
EWALD_INLINE V damp(D d, V amplitude, V inv_d2, float b_factor) {
  return op::Mul(amplitude, op::Exp(d, op::Mul(inv_d2, op::Set(d, -0.25F * b_factor))));
}

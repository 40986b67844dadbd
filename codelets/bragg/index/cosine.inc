/// cos(2 pi t), to 5e-5.
template <class D, class V>
EWALD_INLINE V cosine_of_turns(D d, V t) {
  const V fraction = op::Sub(t, op::Round(t)), u = op::Mul(fraction, fraction);
  V sum = op::MulAdd(op::Set(d, 45.6204F), u, op::Set(d, -82.3902F));
  sum = op::MulAdd(sum, u, op::Set(d, 64.6714F));
  sum = op::MulAdd(sum, u, op::Set(d, -19.73094F));
  return op::MulAdd(sum, u, op::Set(d, 0.99996F));
}
